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
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr, load
from primd.engine.layout.buffers import Scratch, Tensor
from primd.engine.layout.dtypes import Dims, DType, ceil_div
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.layout.tags import Tag

_TILE = 1 << 15  # elements
_STREAMS = 8  # rows that a vertical fold reads side by side
_MAX_KEPT, _MAX_ROWS = 1024, 2048
_SLOT_LENGTH = _MAX_KEPT + 64


@dataclass(frozen=True)
class Reduce:
    """Folds the axis "folded" for a tile of the axis "kept"."""

    source: Injector
    fold: Fold
    epilogue: Epilogue
    lanes: int  # along "folded"; 0 if vectors run along "kept" instead
    total: DType  # what is folded in

    def emit(self, k: KernelCode) -> None:
        (self._fold_rows if self.lanes else self._fold_columns)(k)
        for slot in range(self.fold.slots):

            def total(span: Span, slot: int = slot) -> Value:
                at = span.start if self.lanes else span.fresh
                return self._place(k, slot, at).load(STORAGE[self.total].times(span.lanes))

            self.epilogue.write_row(k, "kept", {"slot": k.integer(slot)} if slot else {}, total)

    def _place(self, k: KernelCode, slot: int, index: Value) -> Value:
        return k.scratch + self.total.size * (slot * _SLOT_LENGTH + index)

    def _fold_rows(self, k: KernelCode) -> None:
        element = STORAGE[self.total]
        with k.loop(k.count("kept")) as i:
            rows = self.source.rows(k, "folded", {"kept": i})
            totals = fold_row(
                k,
                self.fold,
                k.count("folded"),
                self.lanes,
                lambda s: self.source.evaluate(k, rows, s, element=element),
                element,
            )
            for slot, total in enumerate(totals):
                self._place(k, slot, i).store(total)

    def _fold_columns(self, k: KernelCode) -> None:
        fold, depth, element = self.fold, k.count("folded"), STORAGE[self.total]
        with k.loop(depth, step=_STREAMS) as first:
            for span in spans(
                k, k.count("kept"), self.epilogue.lanes, 4 if self.source.cost < 12 else 2
            ):
                identity = fold.start(k, element.times(span.lanes))
                runs = [k.variable(identity) for _ in range(fold.slots)]
                with k.loop(at_most(first + _STREAMS, depth), start=first) as p:
                    rows = self.source.rows(k, "kept", {"folded": p})
                    fold.take(self.source.evaluate(k, rows, span, element=element), runs)
                for slot, run in enumerate(runs):
                    place = self._place(k, slot, span.fresh)  # overlaps stay apart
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
    runs = space.runs(axis for axis in order if axis in axes)
    run = max(reversed(runs), key=lambda r: math.prod(dims[axis] for axis in r), default=[])
    kept = [axis for axis in order if axis not in run and dims[axis] > 1]
    depth, others = math.prod(dims[axis] for axis in run), math.prod(dims[axis] for axis in kept)
    moving = [space.stride(leader, axis) for axis in kept if space.stride(leader, axis)]
    along_rows = depth > 1 and (
        others < 4 or (depth >= 8 and space.stride(leader, run[-1]) < min(moving, default=math.inf))
    )
    if along_rows:
        step = even_step(depth, _TILE, 64)
    else:  # narrow work is cut deeper, so that there are still tiles to share
        narrow = others < 8 * _MAX_KEPT
        step = even_step(
            depth, min(max(2 * _TILE // others, 64), _MAX_ROWS) if narrow else _MAX_ROWS
        )
    least = lanes_for(depth, machine.isa) if along_rows else 1
    parts = ceil_div(depth, step) - (depth > step and 0 < depth % step < least)
    stage = _Stage(source, dims, leader, run, kept, fold, step, least if along_rows else 0, total)
    if parts == 1 and len(runs) <= 1:
        return [stage.launch(machine, dst, finish)]
    left = [parts if axis == run[-1] else 1 if axis in run else n for axis, n in enumerate(dims)]
    left[0] *= fold.slots
    outer = [
        axis for axis in range(len(dims)) if axis not in kept and not (along_rows and axis in run)
    ]
    md = Memory.dense(tuple(left), total, Tag((*outer, *(a for a in order if a not in outer))))
    partial = Tensor(Scratch(md.nbytes), md)
    later = Fold.sum if fold == Fold.moments else fold
    return [
        stage.launch(machine, partial, INTEGER_RESULT if total.is_integer else RESULT),
        *reduce(machine, load(partial), md.dims, axes, later, dst, finish, total),
    ]


@dataclass(frozen=True)
class _Stage:
    source: Expr
    dims: Dims
    leader: str
    run: list[int]
    kept: list[int]
    fold: Fold
    step: int
    lanes: int
    total: DType

    def launch(self, machine: Machine, dst: Tensor, finish: Expr) -> Launch:
        tensors = {"dst": dst, **finish.named_tensors(), **self.source.named_tensors("s")}
        space = Space.of(self.dims, tensors)
        groups = space.runs(self.kept) or [[]]
        # Axes that the largest operand does not move along reuse its tile from the cache.
        reusing = [g for g in groups if g and not space.stride(self.leader, g[-1])]
        moving = [g for g in groups if g not in reusing] or [reusing.pop()]
        space = space.arranged([*moving[:-1], *reusing, [0], moving[-1], self.run])
        slot, kept, folded = range(len(space.extents) - 3, len(space.extents))
        space = replace(space, extents=(*space.extents[:slot], 1, *space.extents[kept:]))
        epilogue = Epilogue.of(finish, space, kept, machine.isa)
        source = Injector.of(self.source, space, folded if self.lanes else kept, "s")
        depth = min(self.step, space.extents[folded])
        most = min(max(_TILE // depth // 4, 4) if self.lanes else _MAX_KEPT, _MAX_KEPT)
        width = even_step(space.extents[kept], most, epilogue.lanes if self.lanes else 32)
        loops = [
            Loop(folded, self.step, "folded", max(self.lanes, 1), by_tile="dst"),
            Loop(kept, width, "kept", epilogue.lanes),
            *map(Loop, range(slot - len(reusing), slot)),
            Loop(slot, 1, "slot"),
        ]
        params = {**self.source.named_scalars("s"), **finish.named_scalars()}
        nanoseconds = space.count * (0.1 + source.cost / 64)
        recipe = Reduce(source, self.fold, epilogue, self.lanes, self.total)
        scratch = self.fold.slots * self.total.size * _SLOT_LENGTH
        return machine.launch(recipe, space, loops, params, nanoseconds, scratch)
