"""The loop over time. Its tensors are [T, N, C], or have 1 where they broadcast."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from primd.engine.cpu.runtime.launch import repeated
from primd.engine.ir.expression import Expr, load
from primd.engine.layout.buffers import Buffer, Tensor
from primd.engine.ops.builder import Builder

Finish = Callable[[Expr], Expr]  # from a result to what is stored


class Carried(NamedTuple):
    """What each step hands to the next. `before` and `after` are one buffer, a step apart."""

    before: Tensor
    after: Tensor
    first: Tensor  # [1, N, C]: what the first step finds
    last: Tensor  # and what the last one leaves


class Steps:
    def __init__(self, build: Builder[Any], count: int, batch: int, *, backwards: bool) -> None:
        self.build, self.count, self.batch, self.backwards = build, count, batch, backwards
        self._advances: dict[Buffer, int] | None = None  # in the loop, each buffer's bytes a step

    def sequence(self, width: int, *, kept: bool = True) -> Tensor:
        """Unless it is `kept`, every step has the same memory."""
        return self.build.temporary(
            self.build.dense((self.count if kept else 1, self.batch, width))
        )

    def carried(self, width: int, first_width: int | None = None) -> Carried:
        """With only one step, the state may come in at `first_width` and leave at `width`."""
        if first_width not in (None, width):
            before, after = self.sequence(first_width or 0), self.sequence(width)
            return Carried(before, after, before, after)
        both = self.build.temporary(self.build.dense((self.count + 1, self.batch, width)))
        order = (1, 0) if self.backwards else (0, 1)
        before, after = (both.slice(0, start, self.count) for start in order)
        first, last = (both.slice(0, end * self.count, 1) for end in order)
        return Carried(before, after, first, last)

    @contextmanager
    def loop(self) -> Iterator[None]:
        """The launches that are added meanwhile run once for each step."""
        launches, self._advances = self.build.plan.launches, {}
        start = len(launches)
        yield
        launches[start:] = repeated(launches[start:], self.count, self._advances)
        self._advances = None

    def now(self, tensor: Tensor) -> Tensor:
        """In the loop, the current step's part of `tensor`. Outside it, all of `tensor`."""
        if self._advances is None or tensor.md.dims[0] == 1:
            return tensor
        step = tensor.md.strides[0] * tensor.md.dtype.size * (-1 if self.backwards else 1)
        assert self._advances.setdefault(tensor.buffer, step) == step
        return tensor.slice(0, self.count - 1 if self.backwards else 0, 1)

    def stream(self, dst: Tensor, expr: Expr) -> Expr:
        """Returns a load of `dst`."""
        self.build.stream(self.now(dst), expr.map_tensors(self.now))
        return load(dst)


def by_gate(tensor: Tensor, hidden: int) -> list[Tensor]:
    """Splits a tensor whose last dim holds the gates, one after another."""
    return [tensor.slice(2, start, hidden) for start in range(0, tensor.md.dims[2], hidden)]
