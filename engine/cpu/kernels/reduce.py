"""The reduce family: dst = an expression of a fold, over some axes, of another expression.

A kernel folds one axis. Long axes are cut into parts, and the parts and any further axes are folded
by later launches. The cuts follow the shape alone, so the bits do not depend on the threads.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from primd.engine.cpu.injectors.access import Span, lanes_for, spans
from primd.engine.cpu.injectors.injector import Epilogue, Injector
from primd.engine.cpu.jit.convert import STORAGE
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import Value, at_most, where
from primd.engine.cpu.kernels.folds import Fold, fold_row
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step, tile_count
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr, load
from primd.engine.layout.axes import reduced
from primd.engine.layout.buffers import Scratch, Tensor
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.layout.tags import Tag

_TILE = 1 << 15  # elements
_ROWS_AT_ONCE = 8  # that a fold down columns reads side by side
_MAX_KEPT, _MAX_ROWS = 1024, 2048
_TOTALS_LENGTH = _MAX_KEPT + 64  # in scratch, for each of the fold's accumulators


@dataclass(frozen=True)
class Reduce:
    """Folds the axis "folded" for a tile of the axis "kept"."""

    sources: tuple[Injector, ...]  # two for comoments, and otherwise one
    fold: Fold
    epilogue: Epilogue
    folded_lanes: int | None  # of vectors along "folded"; None if they run along "kept" instead
    total: DType  # the accumulators' type

    def emit(self, k: KernelCode) -> None:
        if self.folded_lanes:
            self._fold_rows(k, self.folded_lanes)
        else:
            self._fold_columns(k)
        for moment in range(self.fold.accumulators):

            def total(span: Span, moment: int = moment) -> Value:
                at = span.start if self.folded_lanes else span.fresh
                vector = STORAGE[self.total].times(span.lanes)
                return self._total_address(k, moment, at).load(vector)

            self.epilogue.write_row(
                k, "kept", {"moment": k.integer(moment)} if moment else {}, total
            )

    def _total_address(self, k: KernelCode, moment: int, index: Value) -> Value:
        return k.scratch + self.total.size * (moment * _TOTALS_LENGTH + index)

    def _reader(
        self, k: KernelCode, along: str, at: dict[str, Value]
    ) -> Callable[[Span], list[Value]]:
        readers = [source.reader(k, along, at, STORAGE[self.total]) for source in self.sources]
        return lambda span: [read(span) for read in readers]

    def _fold_rows(self, k: KernelCode, lanes: int) -> None:
        element = STORAGE[self.total]
        with k.loop(k.count("kept")) as i:
            read = self._reader(k, "folded", {"kept": i})
            totals = fold_row(k, self.fold, k.count("folded"), lanes, read, element)
            for moment, total in enumerate(totals):
                self._total_address(k, moment, i).store(total)

    def _fold_columns(self, k: KernelCode) -> None:
        fold, depth, element = self.fold, k.count("folded"), STORAGE[self.total]
        unroll = 4 if len(self.sources) == 1 and self.sources[0].cost < 12 else 2
        with k.loop(depth, step=_ROWS_AT_ONCE) as first:
            for span in spans(k, k.count("kept"), self.epilogue.lanes, unroll):
                identity = fold.start(k, element.times(span.lanes))
                subtotals = [k.variable(identity) for _ in range(fold.accumulators)]
                with k.loop(at_most(first + _ROWS_AT_ONCE, depth), start=first) as p:
                    fold.accumulate(self._reader(k, "kept", {"folded": p})(span), subtotals)
                for moment, subtotal in enumerate(subtotals):
                    # At `fresh`, or a span that overlaps the one before would add to its totals.
                    place = self._total_address(k, moment, span.fresh)
                    earlier = where(first.equals(0), identity, place.load(identity.type))
                    place.store(fold.combine(earlier, subtotal.value))


def reduce(
    machine: Machine,
    source: Expr | tuple[Expr, Expr],
    dims: Dims,
    axes: Collection[int],
    fold: Fold,
    dst: Tensor,
    finish: Expr = RESULT,
    total: DType = DType.f32,
) -> list[Launch]:
    """dst = finish(the fold of `source` over `axes`), with accumulators of the dtype `total`.

    `source` broadcasts to `dims`, none of which is 0; `dst` and `finish` have size 1 on `axes`.
    For moments, axis 0 has size 1 in `dims`, and in `dst` an index for each of the sums.
    """

    def extent(some_axes: list[int]) -> int:
        return math.prod(dims[axis] for axis in some_axes)

    terms = dict(zip("st", source if isinstance(source, tuple) else [source], strict=False))
    sources = _named_tensors(terms)
    leader = max(sources, key=lambda name: sources[name].md.count)
    space = Space.of(dims, sources)
    order = space.in_memory_order(leader)
    # One launch folds the longest group of axes that can be walked as one.
    groups = space.mergeable_axes(axis for axis in order if axis in axes)
    folded_axes = max(reversed(groups), key=extent, default=[])
    kept = [axis for axis in order if axis not in folded_axes and dims[axis] > 1]
    # Outer axes, such as a batch, have no say in the order of the fold, and so none in its bits.
    folded_stride = space.stride(leader, folded_axes[-1]) if folded_axes else math.inf
    inside = [axis for axis in kept if 0 < space.stride(leader, axis) < folded_stride]
    depth, width = extent(folded_axes), extent(inside)
    along_rows = depth >= 8 and width < 4
    step = even_step(depth, _TILE, 64) if along_rows else _rows_in_a_part(depth, width)
    folded_lanes = lanes_for(depth, machine.isa) if along_rows else None
    parts = tile_count(depth, step, folded_lanes or 1)
    stage = _Stage(terms, dims, leader, folded_axes, kept, fold, step, folded_lanes, total)
    if parts == 1 and len(groups) <= 1:
        return [stage.launch(machine, dst, finish)]

    # Each part's totals go to scratch, in the leader's order, for another reduction to finish.
    partial_dims = list(reduced(dims, folded_axes))
    partial_dims[folded_axes[-1]] = parts
    partial_dims[0] *= fold.accumulators
    in_order = [*kept, *folded_axes] if along_rows else kept
    outer = [axis for axis in range(len(dims)) if axis not in in_order]
    inner = [axis for axis in order if axis in in_order]
    md = Memory.dense(tuple(partial_dims), total, Tag((*outer, *inner)))
    partial = Tensor(Scratch(md.nbytes), md)
    second_fold = Fold.sum if fold.accumulators > 1 else fold
    return [
        stage.launch(machine, partial, INTEGER_RESULT if total.is_integer else RESULT),
        *reduce(machine, load(partial), md.dims, axes, second_fold, dst, finish, total),
    ]


def _named_tensors(terms: dict[str, Expr]) -> dict[str, Tensor]:
    return {name: x for prefix, y in terms.items() for name, x in y.named_tensors(prefix).items()}


def _rows_in_a_part(depth: int, width: int) -> int:
    """For a fold down columns. Narrow work is cut finer, so that there are still tiles to share."""
    is_narrow = width < 8 * _MAX_KEPT
    most = min(max(2 * _TILE // width, 64), _MAX_ROWS) if is_narrow else _MAX_ROWS
    return even_step(depth, most)


@dataclass(frozen=True)
class _Stage:
    """One launch of a reduction."""

    terms: dict[str, Expr]  # by the prefix of their operands
    dims: Dims
    leader: str  # the largest operand, whose order in memory the loops follow
    folded_axes: list[int]  # walked as one
    kept: list[int]
    fold: Fold
    step: int  # the length of each part of the folded axis
    folded_lanes: int | None
    total: DType

    def launch(self, machine: Machine, dst: Tensor, finish: Expr) -> Launch:
        tensors = {"dst": dst, **finish.named_tensors(), **_named_tensors(self.terms)}
        space = Space.of(self.dims, tensors)
        groups = space.mergeable_axes(self.kept) or [[]]
        # Axes that the largest operand does not move along reuse its tile from the cache.
        reusing = [g for g in groups if g and not space.stride(self.leader, g[-1])]
        moving = [g for g in groups if g not in reusing] or [reusing.pop()]
        space = space.merged([*moving[:-1], *reusing, [0], moving[-1], self.folded_axes])
        moment, kept, folded = range(len(space.extents) - 3, len(space.extents))
        space = replace(space, extents=(*space.extents[:moment], 1, *space.extents[kept:]))
        epilogue = Epilogue.of(finish, space, kept, machine.isa)
        along = folded if self.folded_lanes else kept
        sources = tuple(Injector.of(x, space, along, prefix) for prefix, x in self.terms.items())
        depth = min(self.step, space.extents[folded])
        most = min(max(_TILE // depth // 4, 4) if self.folded_lanes else _MAX_KEPT, _MAX_KEPT)
        width = even_step(space.extents[kept], most, epilogue.lanes if self.folded_lanes else 32)
        loops = [
            Loop(folded, self.step, "folded", self.folded_lanes or 1, by_tile="dst"),
            Loop(kept, width, "kept", epilogue.lanes),
            *map(Loop, range(moment - len(reusing), moment)),
            Loop(moment, 1, "moment"),
        ]
        params = finish.named_scalars()
        for prefix, term in self.terms.items():
            params |= term.named_scalars(prefix)
        nanoseconds = space.count * (0.1 + sum(source.cost for source in sources) / 64)
        recipe = Reduce(sources, self.fold, epilogue, self.folded_lanes, self.total)
        scratch = self.fold.accumulators * self.total.size * _TOTALS_LENGTH
        return machine.launch(recipe, space, loops, params, nanoseconds, scratch)
