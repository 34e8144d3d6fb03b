"""The reduce family: dst = an expression of a fold, over some axes, of another expression.

A kernel folds one axis. Long axes are cut into parts, and the parts and any further axes are folded
by later launches. The cuts follow the shape alone, so the bits do not depend on the threads.
"""

import math
from collections.abc import Collection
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
from primd.engine.layout.buffers import Scratch, Tensor
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.layout.tags import Tag

_TILE = 1 << 15  # elements
_STREAMS = 8  # rows that a vertical fold reads side by side
_MAX_KEPT, _MAX_ROWS = 1024, 2048
_TOTALS_LENGTH = _MAX_KEPT + 64  # in scratch, for each of the fold's accumulators


@dataclass(frozen=True)
class Reduce:
    """Folds the axis "folded" for a tile of the axis "kept"."""

    source: Injector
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
                return self._place(k, moment, at).load(STORAGE[self.total].times(span.lanes))

            self.epilogue.write_row(
                k, "kept", {"moment": k.integer(moment)} if moment else {}, total
            )

    def _place(self, k: KernelCode, moment: int, index: Value) -> Value:
        return k.scratch + self.total.size * (moment * _TOTALS_LENGTH + index)

    def _fold_rows(self, k: KernelCode, lanes: int) -> None:
        element = STORAGE[self.total]
        with k.loop(k.count("kept")) as i:
            rows = self.source.rows(k, "folded", {"kept": i})
            totals = fold_row(
                k,
                self.fold,
                k.count("folded"),
                lanes,
                lambda s: self.source.evaluate(k, rows, s, element=element),
                element,
            )
            for moment, total in enumerate(totals):
                self._place(k, moment, i).store(total)

    def _fold_columns(self, k: KernelCode) -> None:
        fold, depth, element = self.fold, k.count("folded"), STORAGE[self.total]
        with k.loop(depth, step=_STREAMS) as first:
            for span in spans(
                k, k.count("kept"), self.epilogue.lanes, 4 if self.source.cost < 12 else 2
            ):
                identity = fold.start(k, element.times(span.lanes))
                runs = [k.variable(identity) for _ in range(fold.accumulators)]
                with k.loop(at_most(first + _STREAMS, depth), start=first) as p:
                    rows = self.source.rows(k, "kept", {"folded": p})
                    fold.take(self.source.evaluate(k, rows, span, element=element), runs)
                for moment, run in enumerate(runs):
                    place = self._place(k, moment, span.fresh)  # overlaps stay apart
                    earlier = where(first.equals(0), identity, place.load(identity.type))
                    place.store(fold.combine(earlier, run.value))


def reduce(
    machine: Machine,
    source: Expr,
    dims: Dims,
    axes: Collection[int],
    fold: Fold,
    dst: Tensor,
    finish: Expr = RESULT,
    total: DType = DType.f32,
) -> list[Launch]:
    """`source` broadcasts to `dims`, none of which is 0; `dst` and `finish` have 1 on `axes`.

    For moments, axis 0 has size 1 in `dims`, and size 2 in `dst`.
    """
    sources = source.named_tensors("s")
    leader = max(sources, key=lambda name: sources[name].md.count)
    space = Space.of(dims, sources)
    order = space.in_memory_order(leader)
    runs = space.mergeable_axes(axis for axis in order if axis in axes)
    run = max(reversed(runs), key=lambda r: math.prod(dims[axis] for axis in r), default=[])
    kept = [axis for axis in order if axis not in run and dims[axis] > 1]
    depth, others = math.prod(dims[axis] for axis in run), math.prod(dims[axis] for axis in kept)
    kept_strides = [space.stride(leader, axis) for axis in kept if space.stride(leader, axis)]
    is_innermost = depth >= 8 and space.stride(leader, run[-1]) < min(
        kept_strides, default=math.inf
    )
    along_rows = depth > 1 and (others < 4 or is_innermost)
    step = even_step(depth, _TILE, 64) if along_rows else _rows_in_a_part(depth, others)
    folded_lanes = lanes_for(depth, machine.isa) if along_rows else None
    parts = tile_count(depth, step, folded_lanes or 1)
    stage = _Stage(source, dims, leader, run, kept, fold, step, folded_lanes, total)
    if parts == 1 and len(runs) <= 1:
        return [stage.launch(machine, dst, finish)]

    # Each part's totals go to scratch, in the leader's order, for another reduction to finish.
    left = [parts if axis == run[-1] else 1 if axis in run else n for axis, n in enumerate(dims)]
    left[0] *= fold.accumulators
    in_order = [*kept, *run] if along_rows else kept
    outer = [axis for axis in range(len(dims)) if axis not in in_order]
    md = Memory.dense(tuple(left), total, Tag((*outer, *(a for a in order if a in in_order))))
    partial = Tensor(Scratch(md.nbytes), md)
    later = Fold.sum if fold == Fold.moments else fold
    return [
        stage.launch(machine, partial, INTEGER_RESULT if total.is_integer else RESULT),
        *reduce(machine, load(partial), md.dims, axes, later, dst, finish, total),
    ]


def _rows_in_a_part(depth: int, width: int) -> int:
    """For a fold down columns. Narrow work is cut finer, so that there are still tiles to share."""
    is_narrow = width < 8 * _MAX_KEPT
    most = min(max(2 * _TILE // width, 64), _MAX_ROWS) if is_narrow else _MAX_ROWS
    return even_step(depth, most)


@dataclass(frozen=True)
class _Stage:
    """One launch of a reduction."""

    source: Expr
    dims: Dims
    leader: str  # the largest operand, whose order in memory the loops follow
    run: list[int]  # the axes that are folded, as one
    kept: list[int]
    fold: Fold
    step: int  # the length of each part of the folded axis
    folded_lanes: int | None
    total: DType

    def launch(self, machine: Machine, dst: Tensor, finish: Expr) -> Launch:
        tensors = {"dst": dst, **finish.named_tensors(), **self.source.named_tensors("s")}
        space = Space.of(self.dims, tensors)
        groups = space.mergeable_axes(self.kept) or [[]]
        # Axes that the largest operand does not move along reuse its tile from the cache.
        reusing = [g for g in groups if g and not space.stride(self.leader, g[-1])]
        moving = [g for g in groups if g not in reusing] or [reusing.pop()]
        space = space.merged([*moving[:-1], *reusing, [0], moving[-1], self.run])
        moment, kept, folded = range(len(space.extents) - 3, len(space.extents))
        space = replace(space, extents=(*space.extents[:moment], 1, *space.extents[kept:]))
        epilogue = Epilogue.of(finish, space, kept, machine.isa)
        source = Injector.of(self.source, space, folded if self.folded_lanes else kept, "s")
        depth = min(self.step, space.extents[folded])
        most = min(max(_TILE // depth // 4, 4) if self.folded_lanes else _MAX_KEPT, _MAX_KEPT)
        width = even_step(space.extents[kept], most, epilogue.lanes if self.folded_lanes else 32)
        loops = [
            Loop(folded, self.step, "folded", self.folded_lanes or 1, by_tile="dst"),
            Loop(kept, width, "kept", epilogue.lanes),
            *map(Loop, range(moment - len(reusing), moment)),
            Loop(moment, 1, "moment"),
        ]
        params = {**self.source.named_scalars("s"), **finish.named_scalars()}
        nanoseconds = space.count * (0.1 + source.cost / 64)
        recipe = Reduce(source, self.fold, epilogue, self.folded_lanes, self.total)
        scratch = self.fold.accumulators * self.total.size * _TOTALS_LENGTH
        return machine.launch(recipe, space, loops, params, nanoseconds, scratch)
