"""Finds the indices of the k best elements of each row, best first.

The best so far are a heap with the worst of them at its root. A vector in which nothing beats that
root, as is soon true of nearly all, costs one comparison.
"""

from dataclasses import dataclass
from typing import NamedTuple

from primd.engine.cpu.abi import WORD
from primd.engine.cpu.injectors.access import Access, Pattern, Row, Span, lanes_for, spans
from primd.engine.cpu.injectors.injector import Injector
from primd.engine.cpu.injectors.precision import integer_bound
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F64, I64, Number, Value, at_most, lane_indices, pack, where
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.axes import with_size
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.space import Space

_TILE = 1 << 14  # elements
_ENTRY_BYTES = 2 * WORD
_HIGHEST = 2**63 - 1


class _Entry(NamedTuple):
    key: Value  # higher is better
    position: Value

    def is_worse_than(self, other: "_Entry") -> Value:
        is_later = self.key.equals(other.key) & (self.position > other.position)
        return (self.key < other.key) | is_later


class _Heap:
    def __init__(self, k: KernelCode) -> None:
        self._k = k

    def __getitem__(self, slot: Number) -> _Entry:
        address = self._k.scratch + self._k.integer(slot) * _ENTRY_BYTES
        return _Entry(address.load(I64), (address + WORD).load(I64))

    def __setitem__(self, slot: Number, entry: _Entry) -> None:
        address = self._k.scratch + self._k.integer(slot) * _ENTRY_BYTES
        address.store(entry.key)
        (address + WORD).store(entry.position)

    def replace_root(self, entry: _Entry, size: Value) -> None:
        """Sinks `entry` to its place among the first `size`."""
        k = self._k
        hole, step = k.variable(0), k.variable(0)
        with k.loop(size, start=1, step=lambda: step.value) as left:
            right = at_most(left + 1, size - 1)
            child = where(self[right].is_worse_than(self[left]), right, left)
            step.value = size  # which ends the loop
            with k.when(self[child].is_worse_than(entry)):
                self[hole.value] = self[child]
                hole.value, step.value = child, 2 * child + 1 - left
        self[hole.value] = entry


@dataclass(frozen=True)
class Select:
    source: Injector
    lanes: int
    of_integers: bool
    smallest: bool
    dst: Access

    def emit(self, k: KernelCode) -> None:
        heap, size = _Heap(k), k.param("k")
        with k.loop(k.count("rows")) as i:
            with k.loop(size) as slot:  # every element beats these
                heap[slot] = _Entry(k.integer(-_HIGHEST - 1), k.integer(_HIGHEST))
            self._offer_row(k, heap, size, i)
            dst = k.pointer("dst") + i * k.stride("dst", "rows")
            row = Row(self.dst, dst, k.param("dst_stride"))
            with k.loop(size) as taken:
                k.leave_if_cancelled()
                last = size - 1 - taken
                row.store(Span(last, 1, last), pack([heap[0].position]))
                heap.replace_root(heap[last], last)

    def _offer_row(self, k: KernelCode, heap: _Heap, size: Value, i: Value) -> None:
        rows, spilled = self.source.rows(k, "cols", {"rows": i}), k.stack(WORD * self.lanes)
        for span in spans(k, k.count("cols"), self.lanes):
            x = self.source.evaluate(k, rows, span, element=I64 if self.of_integers else F64)
            keys = self._keys(x)
            offered = _Entry(keys, lane_indices(k, span.lanes).to(I64) + span.start)
            with k.when(heap[0].is_worse_than(offered).any()):
                k.leave_if_cancelled()
                spilled.store(keys)
                with k.loop(span.lanes, start=span.fresh - span.start) as lane:
                    entry = _Entry((spilled + lane * WORD).load(I64), span.start + lane)
                    with k.when(heap[0].is_worse_than(entry)):
                        heap.replace_root(entry, size)

    def _keys(self, x: Value) -> Value:
        """Integers in the order of the values. A NaN counts as the largest."""
        if not self.of_integers:
            bits = (x + 0.0).bits(I64)  # the sum has no negative zero
            x = where(x.is_nan(), _HIGHEST, bits ^ (bits.signed("ashr", 63) >> 1))
        return x ^ -1 if self.smallest else x


def select(
    machine: Machine, source: Expr, axis: int, length: int, dst: Tensor, smallest: bool
) -> Launch:
    """`dst` gets the indices. Along `axis` it has k elements, and `source` has `length`."""
    count = dst.md.dims[axis]
    dims = with_size(dst.md.dims, axis, length)
    space = Space.of(dims, {"dst": dst, **source.named_tensors()}).with_innermost(axis, "dst")
    rows, cols = range(len(space.extents) - 2, len(space.extents))
    recipe = Select(
        Injector.of(source, space, cols),
        lanes_for(length, machine.isa),
        integer_bound(source) is not None,
        smallest,
        Access(dst.md.dtype, Pattern.strided),
    )
    loops = [
        Loop(rows, even_step(space.extents[rows], _TILE // length), "rows"),
        Loop(cols, length, "cols"),
    ]
    stride = dst.md.strides[axis] * dst.md.dtype.size
    params = {**source.named_scalars(), "k": count, "dst_stride": stride}
    nanoseconds = 0.5 * space.count + 20 * dst.md.count * length.bit_length()
    return machine.launch(recipe, space, loops, params, nanoseconds, _ENTRY_BYTES * (count + 1))
