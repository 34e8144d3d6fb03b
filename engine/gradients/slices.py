"""The gradients of many slices of one value, joined so that they cost only their own elements."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from primd.engine.gradients.tape import Value
from primd.engine.layout.dtypes import Dims

_PER_CONCAT = 256  # slices, each of which may have zeros before it


class Slice(NamedTuple):
    """A gradient that is `diff` from `start` to `stop` along `axis`, and zero elsewhere."""

    diff: Value
    axis: int
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.diff.dims[self.axis]


def joined(slices: Iterable[Slice], axis: int, dims: Dims) -> Iterator[Value]:
    """Values of `dims` that add up to the slices. Slices that do not overlap share one."""
    layers: list[list[Slice]] = []
    ends: list[tuple[int, int]] = []  # a heap of each layer's stop, and its number
    for part in sorted(slices, key=lambda part: part.start):
        if ends and ends[0][0] <= part.start:
            _, number = heapq.heappop(ends)
        else:
            number = len(layers)
            layers.append([])
        layers[number].append(part)
        heapq.heappush(ends, (part.stop, number))
    for layer in layers:
        for first in range(0, len(layer), _PER_CONCAT):
            yield _side_by_side(layer[first : first + _PER_CONCAT], axis, dims)


def _side_by_side(slices: list[Slice], axis: int, dims: Dims) -> Value:
    (first, *rest), tape = slices, slices[0].diff.tape
    if not rest:
        return first.diff.padded(axis, first.start, dims[axis])
    parts, done = [], 0
    for part in (*slices, None):
        if gap := (part.start if part else dims[axis]) - done:
            parts.append(tape.zeros((*dims[:axis], gap, *dims[axis + 1 :])))
        if part:
            parts.append(part.diff)
            done = part.stop
    return tape.step("concat", {f"src.{i}": x for i, x in enumerate(parts)}, axis=axis)
