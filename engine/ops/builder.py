"""What an implementation plans with: the problem's tensors, scratch, and nested primitives."""

import hashlib
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from primd.engine.cache import Cache
from primd.engine.cpu.abi import WORD
from primd.engine.cpu.kernels.map import stream
from primd.engine.cpu.runtime.budget import LAUNCH_BYTES, PlanBudget
from primd.engine.cpu.runtime.launch import Machine
from primd.engine.cpu.runtime.nesting import Blame, include
from primd.engine.cpu.runtime.plan import Check, Launch, Plan
from primd.engine.cpu.runtime.precomputed import Precomputation
from primd.engine.ir.chain import Chain
from primd.engine.ir.expression import Expr, load, scalar
from primd.engine.ir.plan_lines import Nested
from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import milliseconds_since
from primd.engine.layout.buffers import Argument, Buffer, Constant, Scratch, Tensor
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import count_boxes
from primd.engine.layout.tags import Tag
from primd.engine.limits import Limits
from primd.schemas.errors import Refusal, Unsupported
from primd.schemas.ops.base import Spec
from primd.schemas.ops.reorder import COPY

S = TypeVar("S", bound=Spec)


class Planner(Protocol):
    machine: Machine
    limits: Limits
    derived: Cache[Tensor]

    def nested(
        self, problem: Problem[Any], constants: Mapping[str, Buffer]
    ) -> tuple[Plan, bool]: ...

    def has_reduced_range(self, problem: Problem[Any], weights: Buffer | None) -> bool: ...

    def evaluate(self, buffers: Collection[Buffer]) -> dict[Buffer, Constant]: ...


class Builder(Generic[S]):
    def __init__(
        self, planner: Planner, problem: Problem[S], constants: Mapping[str, Buffer]
    ) -> None:
        self.planner, self.problem, self.spec = planner, problem, problem.spec
        self.isa = planner.machine.isa
        self.machine = Machine(self.isa, planner.machine.threads, PlanBudget(planner.limits))
        self.plan = Plan()
        self.notes: list[str] = []  # for `dispatch` lines
        self.nested = Nested()
        self.tensors = {
            name: Tensor(constants.get(name) or Argument(name), md)
            for name, md in (*problem.inputs.items(), *problem.outputs.items())
        }
        self.chain = Chain(problem, self.tensors)

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def add(self, *launches: Launch) -> None:
        self.plan.launches += launches

    def temporary(self, md: Memory) -> Tensor:
        self.planner.limits.check("max_scratch_bytes", md.nbytes, "bytes of scratch")
        return Tensor(Scratch(md.nbytes), md)

    def dense(self, dims: Dims, tag: Tag | None = None) -> Memory:
        """A dense layout of the floats that the problem computes in."""
        return Memory.dense(dims, self.problem.floats, tag)

    def in_floats(self, expr: Expr) -> Expr:
        """`expr`, to be computed in f64 if the problem is."""
        return self.chain.at_precision(expr) if self.problem.floats == DType.f64 else expr

    def stream(self, dst: Tensor, expr: Expr) -> None:
        """dst = expr, element by element."""
        try:
            self.add(*stream(self.machine, dst, self.in_floats(expr)))
        except Unsupported:  # the blocks give too many boxes, so go through a layout without any
            if sum(tensor.md.is_blocked for tensor in (dst, *expr.tensors)) < 2:
                raise
            self.stream(dst, expr.map_tensors(self.unblocked))

    def check_room_for_copies(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Counts the launches of many copies first, so that too many are refused at once."""
        count = 0
        for src, dst in pairs:
            with suppress(Unsupported):  # `stream` takes such a pair through a plain layout
                count += count_boxes(dst.md.dims, [src.md, dst.md])
            self.machine.budget.check_room(count * LAUNCH_BYTES, "copies between uneven blocks")

    def write(self, result: Expr, name: str = "dst") -> None:
        """Streams `result` into an output, through the post-ops."""
        self.stream(self[name], self.chain.finish(result, name))

    def zero_padding(self, tensor: Tensor) -> None:
        """Zeroes the part of the last blocks that the dims do not fill."""
        self.add(*_border_launches(self.machine, tensor, tensor.md.parent, (0,) * tensor.md.rank))

    def zero_around(self, view: Tensor) -> None:
        """Zeroes all of the buffer outside the view."""
        self.add(*_border_launches(self.machine, view, view.md.dims, view.md.origin))

    def fault(self, explain: Callable[[int], Refusal]) -> Scratch:
        """A word for a kernel to report a bad value in. The call then raises `explain(value)`."""
        self.plan.checks.append(Check(Scratch(WORD), explain))
        return self.plan.checks[-1].slot

    def packed(self, expr: Expr, md: Memory) -> Tensor:
        """Computes `expr` into a new buffer laid out as `md`, and zeroes the rest of that buffer.

        If `expr` reads only constants, as when weights are packed, this is done once and not in
        each call, and every plan that asks for the same shares the result.
        """

        def launches(dst: Tensor) -> list[Launch]:
            border = _border_launches(self.machine, dst, md.dims, md.origin)
            return border + stream(self.machine, dst, expr)

        expr = self.in_floats(expr)
        return self.derived((expr.terms, repr(expr.scalars)), expr.tensors, md, launches)

    def derived(
        self,
        recipe: Hashable,
        sources: Sequence[Tensor],
        md: Memory,
        launches: Callable[[Tensor], list[Launch]],
    ) -> Tensor:
        """A new tensor that `launches` write from `sources`.

        If those are constant it is computed once, and shared with any of an equal `recipe`.
        """
        if not all(source.buffer.is_constant for source in sources):
            self.add(*launches(dst := self.temporary(md)))
            return dst
        recipe, buffers = (recipe, *[x.md for x in sources], md), [x.buffer for x in sources]
        key = (recipe, *[x.key or x if isinstance(x, Constant) else x for x in buffers])
        if (found := self.planner.derived.get(key)) is None:
            dst = Tensor(Scratch(md.nbytes), md)
            self.planner.derived.put(key, found := precomputed(recipe, buffers, launches(dst), dst))
        return found

    def nest(
        self,
        problem: Problem[Any],
        buffers: Mapping[str, Buffer],
        blame: Blame = lambda refusal: refusal,
    ) -> None:
        """Runs another primitive on `buffers`, by argument."""
        began, start = perf_counter(), len(self.plan.launches)
        child, hit = self._planned(problem, buffers, blame)
        self.nested.creations.append((hit, milliseconds_since(began)))
        include(self.plan, child, buffers, blame)
        self.nested.lines.append(child.lines)
        self.nested.launches.append((start, len(self.plan.launches)))

    def precomputed_outputs(
        self, problem: Problem[Any], constants: Mapping[str, Buffer], blame: Blame
    ) -> dict[str, Buffer]:
        """The outputs of a primitive whose inputs are all constant."""
        child, _ = self._planned(problem, constants, blame)
        results = {Scratch(md.nbytes): md for md in problem.outputs.values()}
        buffers = {**constants, **dict(zip(problem.outputs, results, strict=True))}
        include(plan := Plan(), child, buffers, blame)
        sources = [constants[name] for name in problem.inputs]
        computation = Precomputation(_digest(problem.structure), sources, lambda: plan, results)
        return dict(zip(problem.outputs, computation.outputs(), strict=True))

    def _planned(
        self, problem: Problem[Any], buffers: Mapping[str, Buffer], blame: Blame
    ) -> tuple[Plan, bool]:
        constants = {name: buffers[name] for name in problem.inputs if buffers[name].is_constant}
        try:
            child, hit = self.planner.nested(problem, constants)
            self.machine.budget.spend(child.nbytes, "its steps")
        except Refusal as refusal:
            raise blame(refusal) from None
        return child, hit

    def reorder(self, src: Tensor, dst: Tensor, quantized: Mapping[str, str] = {}) -> None:
        """Nests a reorder, which takes the scales and zero points that `quantized` names.

        With {"src": "src.1"}, the reorder's src has those of this problem's "src.1".
        """
        tensors, options = {"src": src}, {}
        for field in ("scales", "zero_points"):
            entries = getattr(self.spec, field)
            names = {role: name for role, name in sorted(quantized.items()) if name in entries}
            options[field] = {role: entries[name] for role, name in names.items()}
            tensors |= {f"{field}.{role}": self[f"{field}.{name}"] for role, name in names.items()}
        inputs = {name: tensor.md for name, tensor in tensors.items()}
        problem = Problem(COPY.model_copy(update=options), inputs, {"dst": dst.md})
        self.nest(problem, {name: x.buffer for name, x in (tensors | {"dst": dst}).items()})

    def dequantized(self, name: str, tag: Tag | None = None) -> Tensor:
        """scale * (input - zero_point) in a dense f32 tensor, through a nested reorder."""
        md = Memory.dense(self[name].md.dims, DType.f32, tag)
        self.notes.append(f"{name} is reordered to f32 {md.layout} first")
        copy = self.temporary(md)
        self.reorder(self[name], copy, {"src": name})
        return copy

    def unblocked(self, tensor: Tensor, innermost: int | None = None) -> Tensor:
        """`tensor` itself if strides can describe it, and otherwise a copy that they can."""
        if not tensor.md.is_blocked:
            return tensor
        if tensor.buffer.is_constant or tensor.md.own_levels:
            return self.packed(load(tensor), _without_blocks(tensor.md, innermost))
        self.notes.append(f"an operand blocked as {tensor.md.layout} is reordered first")
        copy = self.temporary(_without_blocks(tensor.md, innermost))
        self.reorder(tensor, copy)
        return copy

    @contextmanager
    def unblocked_output(self, name: str = "dst") -> Iterator[Tensor]:
        """Yields an output, or if that is blocked, a strided tensor that is reordered into it."""
        output = self[name]
        if not output.md.is_blocked:
            yield output
            return
        self.notes.append(f"{name} is reordered to {output.md.layout} afterwards")
        yield (copy := self.temporary(_without_blocks(output.md, None)))
        self.reorder(copy, output)


def table(values: Array) -> Tensor:
    """A small constant of the plan's own."""
    values = np.ascontiguousarray(values)
    md = Memory.dense(values.shape, DType.exactly(values.dtype))
    return Tensor(Constant(values, hashlib.sha256(values.data).hexdigest()), md)


def precomputed(
    recipe: object, sources: Sequence[Buffer], launches: list[Launch], result: Tensor
) -> Tensor:
    """Makes `result`, which `launches` write, a constant that is computed once.

    Results with an equal `recipe` and equal `sources` are shared, so those must decide the content.
    """
    assert isinstance(result.buffer, Scratch)
    plan = partial(Plan, launches=launches)
    (buffer,) = Precomputation(_digest(recipe), sources, plan, {result.buffer: result.md}).outputs()
    return Tensor(buffer, result.md)


def _digest(recipe: object) -> str:
    return hashlib.sha256(repr(recipe).encode()).hexdigest()


def _without_blocks(md: Memory, innermost: int | None) -> Memory:
    """Unless another dim is asked for, blocked dims go innermost, as their blocks were."""
    order = sorted(range(md.rank) if md.own_levels else md.order, key=lambda dim: dim == innermost)
    return Memory.dense(md.dims, md.dtype, Tag(tuple(order)))


def _border_launches(machine: Machine, tensor: Tensor, dims: Dims, origin: Dims) -> list[Launch]:
    """Zeroes all of a tensor's buffer but the box of `dims` at `origin`."""
    padded = tensor.md.padded
    if dims == padded:
        return []
    entire = Tensor(
        tensor.buffer, replace(tensor.md, dims=padded, parent=padded, origin=(0,) * len(dims))
    )
    margins = (
        entire.slice(dim, start, stop - start)
        for dim, extent in enumerate(padded)
        for start, stop in ((0, origin[dim]), (origin[dim] + dims[dim], extent))
    )
    return [launch for margin in margins for launch in stream(machine, margin, scalar(0))]
