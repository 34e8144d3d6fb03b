"""The tables in which the gemm kernel finds the rows of its block.

Near a convolution's edges, some taps fall in the padding. Rows that have the same taps are a class.
A block's rows are sorted by class, so that each strip can skip the taps that its rows lack.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from primd.engine.cpu.abi import WORD
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import I32, I64, PTR, Value, at_most, where

MAX_ROWS, MAX_SORTED_CLASSES = 288, 512
ROW_LEVELS = 4  # dims that the axis "m" may run over: a convolution's N, D, H and W
SCATTERED = ("a", "row_classes")  # the operands that may have a stride for each of those dims


class _Table:
    def __init__(self, k: KernelCode, length: int = MAX_ROWS) -> None:
        self.start = k.stack(WORD * length)

    def __getitem__(self, index: Value) -> Value:
        return (self.start + WORD * index).load(I64)

    def __setitem__(self, index: Value, word: Value) -> None:
        (self.start + WORD * index).store(word.to(I64))


class RowTables:
    """A row's position is its place after the sort, and its index is its place along "m"."""

    def __init__(self, k: KernelCode, a: Value, has_classes: bool, sorts: bool) -> None:
        self._k, self._sorts, self._a = k, sorts, _Table(k)
        with _each_row(k, "a", a) as (index, address):
            self._a[index] = address
        if has_classes:
            self._classes = _Table(k)
            with _each_row(k, "row_classes", k.pointer("row_classes")) as (index, address):
                self._classes[index] = address.load(I32)
        if sorts:
            self._sort()

    def a_rows(self, position: Value) -> Value:
        """The address of a table of the addresses in A, from this row on."""
        return self._a.start + WORD * position

    def index(self, position: Value) -> Value:
        return self._indices[position] if self._sorts else position

    def position(self, index: Value) -> Value:
        return self._positions[index] if self._sorts else index

    def class_at(self, position: Value) -> Value:
        return self._classes[self.index(position)]

    @contextmanager
    def each_class(self) -> Iterator[tuple[Value, Value, Value]]:
        """Yields a class, its first position and its count. Unsorted rows are all in class 0."""
        k = self._k
        if not self._sorts:
            yield k.integer(0), k.integer(0), k.count("m")
            return
        with k.loop(k.param("classes")) as each:
            first, stop = self._starts[each], self._starts[each + 1]
            with k.when(first < stop):
                yield each, first, stop - first

    def _sort(self) -> None:
        """A counting sort. Meanwhile each class counts in the place of the class after it."""
        k, unsorted = self._k, self._a
        self._a, self._indices, self._positions = _Table(k), _Table(k), _Table(k)
        self._starts = starts = _Table(k, MAX_SORTED_CLASSES + 1)
        slots = k.param("classes") + 1
        with k.loop(slots) as slot:
            starts[slot] = k.integer(0)
        with k.loop(k.count("m")) as index:
            starts[self._classes[index] + 1] += 1
        total = k.variable(0)
        with k.loop(slots) as slot:
            starts[slot], total.value = total.value, total.value + starts[slot]
        with k.loop(k.count("m")) as index:
            slot = self._classes[index] + 1
            position = starts[slot]
            starts[slot] = position + 1
            self._a[position], self._indices[position] = unsorted[index], index
            self._positions[index] = position


@contextmanager
def _each_row(k: KernelCode, operand: str, origin: Value) -> Iterator[tuple[Value, Value]]:
    """Yields the index of each row, and its address in a scattered operand.

    A row's number along "m" has a digit for each of `ROW_LEVELS` dims, innermost first.
    """
    inner_extent, inner_stride = k.param("row_extent0"), k.param(f"{operand}_stride0")
    first = k.start("m")
    stop = first + k.count("m")
    with k.loop(stop, start=first - first % inner_extent, step=inner_extent) as begin:
        base, rest = origin, begin // inner_extent
        for level in range(1, ROW_LEVELS):
            extent, stride = k.param(f"row_extent{level}"), k.param(f"{operand}_stride{level}")
            base, rest = base + rest % extent * stride, rest // extent
        end = at_most(begin + inner_extent, stop)
        with k.loop(end, start=where(begin < first, first, begin)) as row:
            yield row - first, (base + (row - begin) * inner_stride).to(PTR)
