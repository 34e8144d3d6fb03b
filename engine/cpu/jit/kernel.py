"""The contract between a kernel and the driver.

The driver walks a loop nest in tiles. For each it calls `kernel(frame, params, scratch)`:

- `frame` holds each operand's address at the tile's first element, after the start and count of
  the tile along each axis that the kernel knows by name, and the address of the cancellation flag;
- `params` holds what the whole launch shares: strides, sizes and scalars;
- `scratch` is the calling thread's own, and starts on a cache line.

A kernel asks for these by name while it is emitted, and records the order in which it did.
"""

import hashlib
import threading
import weakref
from collections.abc import Hashable
from typing import Protocol

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.jit.compiler import Code
from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import F32, I64, PTR, Type, Value

MAX_NAMED_AXES = 7
FLAG_AT = 2 * (MAX_NAMED_AXES + 1)  # words; the last pair takes the axes that have no name
OPERANDS_AT = FLAG_AT + 1
_SECONDS_PER_INSTRUCTION = 6e-5  # to compile
Param = str | tuple[str, str]  # a name, or an operand and the axis of its stride


class KernelCode(Function):
    def __init__(self, isa: Isa) -> None:
        super().__init__(isa, [PTR, PTR, PTR])
        self._frame, self._params, self.scratch = self.arguments
        self.axes: dict[str, int] = {}
        self.operands: dict[str, int] = {}
        self.params: dict[Param, int] = {}

    def start(self, axis: str) -> Value:
        return self._word(self._frame, 2 * self.axes.setdefault(axis, len(self.axes)), I64)

    def count(self, axis: str) -> Value:
        return self._word(self._frame, 2 * self.axes.setdefault(axis, len(self.axes)) + 1, I64)

    def pointer(self, operand: str) -> Value:
        index = self.operands.setdefault(operand, len(self.operands))
        return self._word(self._frame, OPERANDS_AT + index, PTR)

    def stride(self, operand: str, axis: str) -> Value:
        """In bytes."""
        return self.param((operand, axis))

    def scalar(self, name: str) -> Value:
        return self.param(name, F32)

    def param(self, name: Param, type_: Type = I64) -> Value:
        return self._word(self._params, self.params.setdefault(name, len(self.params)), type_)

    def leave_if_cancelled(self) -> None:
        """For loops whose length no tile bounds; the driver itself looks between tiles."""
        flag = self._word(self._frame, FLAG_AT, PTR)
        self.leave_when(self.emit(I64, f"load atomic i64, {flag} monotonic, align 8").differs(0))

    def _word(self, base: Value, index: int, type_: Type) -> Value:
        with self.hoisted():
            return (base + 8 * index).load(type_)


class Recipe(Hashable, Protocol):
    """All that a kernel's code depends on. Shapes, strides and scalars are not part of it."""

    def emit(self, k: KernelCode) -> None: ...


class Kernel:
    def __init__(self, recipe: Recipe, isa: Isa) -> None:
        self.recipe, self.isa = recipe, isa
        source = self.source()
        assert len(source.axes) <= MAX_NAMED_AXES
        self.axes, self.operands = source.axes, tuple(source.operands)
        self.params = tuple(source.params)
        self.code = Code(source)
        digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]
        self.name = f"{type(recipe).__name__.lower()}_{digest}"

    def source(self) -> KernelCode:
        k = KernelCode(self.isa)
        self.recipe.emit(k)
        checkpoint(len(k) * _SECONDS_PER_INSTRUCTION)  # LLVM, which comes next, cannot be stopped
        return k


_loaded: weakref.WeakValueDictionary[tuple[Recipe, Isa], Kernel] = weakref.WeakValueDictionary()
_lock = threading.Lock()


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
