"""The contract between a kernel and the driver.

The driver walks a loop nest in tiles. For each it calls `kernel(frame, params, scratch)`:

- `frame` is an `abi.Frame`: the tile's range along each axis, and where it starts in each operand;
- `params` holds what all tiles of the launch share: strides, sizes and scalars;
- `scratch` is the calling thread's own, and starts on a cache line.

An emitter asks for these by name, as in `k.count("m")` or `k.param("c_pitch")`. The first request
gives the name its place and type, and `Machine.launch` writes the values to match.
"""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Protocol

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.abi import MAX_NAMED_AXES, WORD, Frame, TileRange
from primd.engine.cpu.jit.compiler import Code
from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.locks import fork_safe_lock
from primd.engine.cpu.jit.values import F32, I64, PTR, Type, Value
from primd.engine.layout.dtypes import CACHE_LINE, round_up

_SECONDS_PER_INSTRUCTION = 6e-5  # to compile
Param = str | tuple[str, str]  # a name, or an operand and the axis of its stride


class KernelCode(Function):
    def __init__(self, isa: Isa) -> None:
        super().__init__(isa, [PTR, PTR, PTR])
        self._frame, self._params, self.scratch = self.arguments
        # What the kernel has asked for: offsets in the frame, and the type of each param.
        self.ranges: dict[str, int] = {}
        self.operands: dict[str, int] = {}
        self.params: dict[Param, Type] = {}
        self._param_offsets: dict[Param, int] = {}

    def start(self, axis: str) -> Value:
        return self._field(self._frame, self._range(axis) + TileRange.start, I64)

    def count(self, axis: str) -> Value:
        return self._field(self._frame, self._range(axis) + TileRange.length, I64)

    def pointer(self, operand: str) -> Value:
        offset = self.operands.setdefault(operand, Frame.nbytes + WORD * len(self.operands))
        return self._field(self._frame, offset, PTR)

    def stride(self, operand: str, axis: str) -> Value:
        """In bytes."""
        return self.param((operand, axis))

    def scalar(self, name: str) -> Value:
        return self.param(name, F32)

    def param(self, name: Param, type_: Type = I64) -> Value:
        if type_ not in (I64, F32):
            raise TypeError(f"a param is {I64} or {F32}, but {name!r} is read as {type_}")
        if self.params.setdefault(name, type_) != type_:
            raise TypeError(f"{name!r} is read as both {self.params[name]} and {type_}")
        offset = self._param_offsets.setdefault(name, WORD * len(self._param_offsets))
        return self._field(self._params, offset, type_)

    def upcoming(self) -> Value:
        """See `abi.Frame`."""
        return self._field(self._frame, Frame.upcoming, PTR)

    def report_fault(self, value: Value) -> None:
        """Writes a bad value, an i64 other than 0, to the operand "fault". The call is refused."""
        self.pointer("fault").store(value)

    def leave_if_cancelled(self) -> None:
        """For loops whose length no tile bounds; the driver itself looks between tiles."""
        flag = self._field(self._frame, Frame.cancelled, PTR)
        self.leave_when(self.emit(I64, f"load atomic i64, {flag} monotonic, align 8").differs(0))

    def _range(self, axis: str) -> int:
        offset = self.ranges.setdefault(axis, Frame.ranges + TileRange.nbytes * len(self.ranges))
        assert len(self.ranges) <= MAX_NAMED_AXES
        return offset

    def _field(self, record: Value, offset: int, type_: Type) -> Value:
        with self.hoisted():
            return (record + offset).load(type_)


class Recipe(Hashable, Protocol):
    """All that a kernel's code depends on. Shapes, strides and scalars are not part of it."""

    def emit(self, k: KernelCode) -> None: ...


class Kernel:
    def __init__(self, recipe: Recipe, isa: Isa) -> None:
        self.recipe, self.isa = recipe, isa
        source = self.source()
        self.ranges, self.params = source.ranges, source.params
        self.operands = tuple(source.operands)
        self.frame_bytes = round_up(Frame.nbytes + WORD * len(self.operands), CACHE_LINE)
        self.code = Code(source)
        digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]
        self.name = f"{type(recipe).__name__.lower()}_{digest}"

    def source(self, isa: Isa | None = None) -> KernelCode:
        """Its IR. A kernel whose ISA is emulated can be written for the real `isa` too."""
        k = KernelCode(isa or self.isa)
        self.recipe.emit(k)
        checkpoint(len(k) * _SECONDS_PER_INSTRUCTION)  # LLVM, which comes next, cannot be stopped
        return k


_loaded: weakref.WeakValueDictionary[tuple[Recipe, Isa], Kernel] = weakref.WeakValueDictionary()
_lock = fork_safe_lock()


def kernel_for(recipe: Recipe, isa: Isa) -> Kernel:
    """Compiles `recipe`, unless a living primitive already holds its kernel."""
    kernel = _loaded.get((recipe, isa))
    if kernel is None:
        compiled = Kernel(recipe, isa)  # outside the lock, so that no other creation waits
        with _lock:
            kernel = _loaded.setdefault((recipe, isa), compiled)
    return kernel


def loaded_kernels() -> int:
    return len(_loaded)
