"""A strip of queries, one in each lane of a few vectors, and its matrices in scratch.

Those are transposed: a row has one element of every query. So a product broadcasts single elements
of the keys or the values.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from primd.engine.cpu.injectors.access import Reader, Span
from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, Number, Value, Vec, at_most, fma, pack
from primd.engine.cpu.kernels.transpose import QUAD, transpose
from primd.engine.layout.dtypes import F32_BYTES

_ROWS, _LAST_ROWS = 6, 4  # of a product's tile; scratch has room for a multiple of the second
_UNROLL = 4


class Strip:
    def __init__(self, k: KernelCode, vectors: int, first: Value) -> None:
        self._k, lanes, size = k, k.isa.lanes, k.isa.lanes * vectors
        self.first, self.count = first, at_most(k.count("queries") - first, size)
        self.is_last = first + size >= k.count("queries")
        self.pitch, self.zero = F32_BYTES * size, k.constant(0, F32.times(lanes))
        starts = (k.integer(lanes * j) for j in range(vectors))
        self.spans = [Span(start, lanes, start) for start in starts]

    @classmethod
    @contextmanager
    def each(cls, k: KernelCode, vectors: int) -> Iterator[Self]:
        """A loop over the tile's strips."""
        with k.loop(k.count("queries"), step=k.isa.lanes * vectors) as first:
            yield cls(k, vectors, first)

    def own(self, name: str) -> Value:
        """A matrix that every strip of the tile has."""
        k = self._k
        return k.scratch + k.param(f"{name}_at") + self.first * k.param(f"{name}_bytes")

    def filled(self, number: float) -> list[Vec]:
        return [self.zero.like(number)] * len(self.spans)

    def variables(self, initial: float) -> list[Variable]:
        return list(map(self._k.variable, self.filled(initial)))

    def load(self, matrix: Value, row: Number) -> list[Vec]:
        return [x.load(self.zero.type) for x in self._addresses(matrix, row)]

    def store(self, matrix: Value, row: Number, vectors: list[Vec]) -> None:
        for address, vector in zip(self._addresses(matrix, row), vectors, strict=True):
            address.store(vector)

    def _addresses(self, matrix: Value, row: Number) -> list[Value]:
        start = matrix + row * self.pitch
        return [start + F32_BYTES * self.zero.lanes * j for j in range(len(self.spans))]

    def transpose_in(
        self, reader: Callable[[Value], Reader], matrix: Value, first: Value, count: Value
    ) -> None:
        """`count` elements of each query's row. Lanes past the last query repeat that one."""
        k, lanes = self._k, self.zero.lanes
        with k.loop(lanes * len(self.spans), step=lanes) as left:
            rows = [reader(self.first + at_most(left + j, self.count - 1)) for j in range(lanes)]
            column, in_quads = matrix + F32_BYTES * left, count & -QUAD
            with k.loop(in_quads, step=QUAD) as i:
                at = first + i
                for j, vector in enumerate(transpose([x(Span(at, QUAD, at)) for x in rows])):
                    (column + (i + j) * self.pitch).store(vector)
            with k.loop(count, start=in_quads) as i:
                at = first + i
                (column + i * self.pitch).store(pack([x(Span(at, 1, at))[0] for x in rows]))

    def multiply(
        self,
        a: Value,
        strides: tuple[Number, Number],
        height: Value,
        b: Value,
        depth: Value,
        finish: Callable[[Value, list[Vec]], None],
        meanwhile: Callable[[Value, int], None] | None = None,
    ) -> None:
        """Gives `finish` each row of A @ B. `strides` are A's, between rows and along a row.

        `meanwhile` gets each tile's first row and its height.
        """
        k, (between, along) = self._k, strides
        in_tiles, unrolled = height - height % math.lcm(_ROWS, _LAST_ROWS), depth & -_UNROLL
        for start, stop, rows in ((k.integer(0), in_tiles, _ROWS), (in_tiles, height, _LAST_ROWS)):
            with k.loop(stop, start=start, step=rows) as top:
                sums = [self.variables(0) for _ in range(rows)]
                corner = a + top * between
                if meanwhile:
                    meanwhile(top, rows)
                # The last row stands in for those below it too, which do not exist.
                below = [i if rows == _ROWS else at_most(height - top - 1, i) for i in range(rows)]
                for begin, end, steps in ((k.integer(0), unrolled, _UNROLL), (unrolled, depth, 1)):
                    with k.loop(end, start=begin, step=steps) as step:
                        a_at, b_at = corner + step * along, b + step * self.pitch
                        for j in range(steps):
                            b_row = self.load(b_at, j)
                            for i, row in enumerate(sums):
                                element = a_at + below[i] * between + j * along
                                x = element.load(F32).splat(self.zero.lanes)
                                for total, y in zip(row, b_row, strict=True):
                                    total.value = fma(x, y, total.value)
                for i, row in enumerate(sums):
                    finish(top + i, [total.value for total in row])
