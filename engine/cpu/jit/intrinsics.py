"""What the Numba driver cannot say in Python: raw memory, atomics, and calls by address."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from primd.engine.cpu.abi import WORD, Timespec
from primd.engine.cpu.jit.isa import HOST_ARCH

_VOID, _I32, _I64 = ir.VoidType(), ir.IntType(32), ir.IntType(64)
# Bits of the floating-point control register.
_X86_FLUSH_TO_ZERO, _X86_DENORMALS_ARE_ZERO, _ARM_FLUSH_TO_ZERO = 1 << 15, 1 << 6, 1 << 24
FLUSH_BITS = (
    _X86_FLUSH_TO_ZERO | _X86_DENORMALS_ARE_ZERO if HOST_ARCH == "x86_64" else _ARM_FLUSH_TO_ZERO
)


def _on_integers(emit: Callable[..., Any]) -> Callable[..., int]:
    """An intrinsic from int64s to an int64, whose code `emit(builder, *arguments)` writes."""

    def typer(_context: Any, *arguments: Any) -> Any:
        def generate(_target: Any, builder: Any, _signature: Any, values: Any) -> Any:
            result = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
            return _I64(0) if result is None else result

        return types.int64(types.StarArgTuple([types.int64] * len(arguments))), generate

    declared: Callable[..., int] = intrinsic(typer)
    return declared


def _word(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _I64.as_pointer())


@_on_integers
def load(builder: Any, address: Any) -> Any:
    return builder.load(_word(builder, address))


@_on_integers
def store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, _word(builder, address))


@_on_integers
def atomic_load(builder: Any, address: Any) -> Any:
    return builder.load_atomic(_word(builder, address), "seq_cst", 8)


@_on_integers
def atomic_add(builder: Any, address: Any, amount: Any) -> Any:
    """Returns the value before."""
    return builder.atomic_rmw("add", _word(builder, address), amount, "seq_cst")


@_on_integers
def atomic_swap(builder: Any, address: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", _word(builder, address), value, "seq_cst")


@_on_integers
def invoke(builder: Any, address: Any, *arguments: Any) -> None:
    """Calls a kernel, or a C function whose arguments are all pointers and integers."""
    signature = ir.FunctionType(_VOID, [_I64] * len(arguments))
    builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


@_on_integers
def stack_timespec(builder: Any) -> Any:
    """The address of an `abi.Timespec` on the caller's stack."""
    return builder.ptrtoint(cgutils.alloca_once(builder, _I64, size=Timespec.nbytes // WORD), _I64)


@_on_integers
def relax(builder: Any) -> None:
    """Tells the CPU that this is a spin loop."""
    if HOST_ARCH == "x86_64":
        _call_llvm(builder, "x86.sse2.pause")
    else:
        _call_llvm(builder, "aarch64.hint", _I32(1))


@_on_integers
def float_control(builder: Any) -> Any:
    """This thread's floating-point control register."""
    if HOST_ARCH != "x86_64":
        return _call_llvm(builder, "aarch64.get.fpcr", result=_I64)
    place = cgutils.alloca_once(builder, _I32)
    _call_llvm(builder, "x86.sse.stmxcsr", place)
    return builder.zext(builder.load(place), _I64)


@_on_integers
def set_float_control(builder: Any, value: Any) -> None:
    if HOST_ARCH == "x86_64":
        place = cgutils.alloca_once_value(builder, builder.trunc(value, _I32))
        _call_llvm(builder, "x86.sse.ldmxcsr", place)
    else:
        _call_llvm(builder, "aarch64.set.fpcr", value)


def _call_llvm(builder: Any, name: str, *arguments: Any, result: Any = _VOID) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments)
