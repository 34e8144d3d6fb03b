"""What a strategy plans with: the problem's tensors, scratch, streams and nested primitives."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, Generic, Protocol, TypeVar

from primd.engine.cpu.kernels.map import stream
from primd.engine.cpu.runtime.budget import LAUNCH_BYTES, PlanBudget
from primd.engine.cpu.runtime.launch import Machine
from primd.engine.cpu.runtime.plan import Check, Launch, Plan, Section
from primd.engine.ir.chain import Chain
from primd.engine.ir.expression import Expr, load, scalar
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.buffers import Argument, Buffer, Constant, Scratch, Tensor
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import count_boxes
from primd.engine.layout.tags import Tag
from primd.engine.limits import Limits
from primd.schemas.errors import Refusal, Unsupported
from primd.schemas.ops.base import Spec

S = TypeVar("S", bound=Spec)


class Nested(Protocol):
    plan: Plan
    line: str


class Host(Protocol):
    """The engine, as far as a strategy needs it."""

    machine: Machine
    limits: Limits

    def nested(
        self, document: Mapping[str, Any], constants: Mapping[str, Constant], lines: list[str]
    ) -> Nested: ...

    def evaluated(
        self, document: Mapping[str, Any], constants: Mapping[str, Constant]
    ) -> dict[str, Constant]: ...

    def precomputed(self, key: str, md: Memory, launches: list[Launch]) -> Constant: ...


class Builder(Generic[S]):
    def __init__(self, host: Host, problem: Problem[S], constants: Mapping[str, Constant]) -> None:
        self.host, self.problem, self.spec = host, problem, problem.spec
        self.machine = replace(host.machine, budget=PlanBudget(host.limits))
        self.isa = host.machine.isa
        self.plan = Plan()
        self.notes: list[str] = []  # for `dispatch` lines
        self.created: list[str] = []  # the creation lines of nested primitives
        self.tensors = {
            name: Tensor(constants.get(wire_name(name)) or Argument(name), md)
            for name, md in problem.inputs.items()
        } | {name: Tensor(Argument(name), md) for name, md in problem.outputs.items()}
        self.chain = Chain(problem, self.tensors)

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def add(self, *launches: Launch) -> None:
        self.plan.launches += launches

    def temporary(self, md: Memory) -> Tensor:
        self.host.limits.check("max_scratch_bytes", md.nbytes, "bytes of scratch")
        return Tensor(Scratch(md.nbytes), md)

    def stream(self, dst: Tensor, expr: Expr) -> None:
        try:
            self.add(*stream(self.machine, dst, expr))
        except Unsupported:  # blocks that cut each other too finely meet in a plain layout
            if sum(tensor.md.is_blocked for tensor in (dst, *expr.tensors)) < 2:
                raise
            self.stream(dst, expr.over(self.unblocked))

    def foresee_copies(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Counts the launches of many copies first, so that too many are refused at once."""
        count = 0
        for src, dst in pairs:
            with suppress(Unsupported):  # such a pair meets in a plain layout
                count += count_boxes(dst.md.dims, [src.md, dst.md])
            self.machine.budget.foresee(count * LAUNCH_BYTES, "copies between uneven blocks")

    def write(self, result: Expr, name: str = "dst") -> None:
        """Streams `result` into an output, through the post-ops."""
        self.stream(self[name], self.chain.finish(result, name))

    def zero_padding(self, tensor: Tensor) -> None:
        self.add(*_border_launches(self.machine, tensor, tensor.md.parent, (0,) * tensor.md.rank))

    def zero_around(self, view: Tensor) -> None:
        self.add(*_border_launches(self.machine, view, view.md.dims, view.md.origin))

    def fault(self, explain: Callable[[int], Refusal]) -> Scratch:
        """A word for a kernel to report a bad value in. The call then raises `explain(value)`."""
        self.plan.checks.append(Check(Scratch(8), explain))
        return self.plan.checks[-1].slot

    def packed(self, expr: Expr, md: Memory) -> Tensor:
        """`expr` in a private layout, amid zeros. A constant is computed once for all its users."""
        buffers = [tensor.buffer for tensor in expr.tensors]
        keys = [buffer.key for buffer in buffers if isinstance(buffer, Constant)]
        is_constant = len(keys) == len(buffers)
        dst = Tensor(Argument("dst"), md) if is_constant else self.temporary(md)
        launches = _border_launches(self.machine, dst, md.dims, md.origin)
        launches += stream(self.machine, dst, expr)
        if not is_constant:
            self.add(*launches)
            return dst
        content = (keys, expr.terms, expr.scalars, [tensor.md for tensor in expr.tensors], md)
        key = hashlib.sha256(repr(content).encode()).hexdigest()
        return Tensor(self.host.precomputed(key, md, launches), md)

    def nest(
        self,
        document: Mapping[str, Any],
        buffers: Mapping[str, Buffer],
        blame: Callable[[Refusal], Refusal] = lambda refusal: refusal,
    ) -> None:
        """Runs another primitive on `buffers`, by argument. It is created and cached as any is."""
        constants = {
            wire_name(name): buffer
            for name, buffer in buffers.items()
            if isinstance(buffer, Constant)
        }
        bound = {**document, "constants": {name: buffer.key for name, buffer in constants.items()}}
        child = self.host.nested(bound, constants, self.created)
        self.machine.budget.spend(child.plan.nbytes, "its steps")
        own: dict[Buffer, Buffer] = {Argument(name): buffer for name, buffer in buffers.items()}

        def rebind(buffer: Buffer) -> Buffer:
            if isinstance(buffer, Scratch):  # the same child may be nested twice
                return own.setdefault(buffer, Scratch(buffer.nbytes))
            return own.get(buffer, buffer)

        for check in child.plan.checks:
            own[check.slot] = self.fault(partial(_explain, check, blame))
        plan, start = self.plan, len(self.plan.launches)
        rebound = cache(lambda buffers: tuple(map(rebind, buffers)))
        self.add(*(x.rebound(rebound(x.buffers)) for x in child.plan.launches))
        sections = [*child.plan.sections, Section(child.line, 0, len(child.plan.launches))]
        plan.sections += [
            Section(s.line, start + s.start, start + s.stop) for s in sections if s.line
        ]
        plan.dispatch += child.plan.dispatch
        plan.nested.append(child)

    def reorder(self, src: Tensor, dst: Tensor, quantized: Mapping[str, str] = {}) -> None:
        """Nests a reorder. `quantized` maps its "src" or "dst" to one of our arguments."""
        document: dict[str, Any] = {
            "kind": "reorder",
            "src": src.md.to_json(),
            "dst": dst.md.to_json(),
        }
        buffers = {"src": src.buffer, "dst": dst.buffer}
        for field in ("scales", "zero_points"):
            masks = self.problem.document.get(field, {})
            for role, name in quantized.items():
                if name in masks:
                    document.setdefault(field, {})[role] = masks[name]
                    buffers[f"{field}.{role}"] = self[f"{field}.{name}"].buffer
        self.nest(document, buffers)

    def real(self, name: str, tag: Tag | None = None) -> Tensor:
        """An input's real values in a dense f32 tensor, through a nested reorder."""
        md = Memory.dense(self[name].md.dims, DType.f32, tag)
        self.notes.append(f"{name} is reordered to f32 {md.layout} first")
        real = self.temporary(md)
        self.reorder(self[name], real, {"src": name})
        return real

    def unblocked(self, tensor: Tensor, innermost: int | None = None) -> Tensor:
        """`tensor` itself if strides can describe it, and otherwise a copy that they can."""
        if not tensor.md.is_blocked:
            return tensor
        if isinstance(tensor.buffer, Constant):
            return self.packed(load(tensor), _without_blocks(tensor.md, innermost))
        self.notes.append(f"an operand blocked as {tensor.md.layout} is reordered first")
        copy = self.temporary(_without_blocks(tensor.md, innermost))
        self.reorder(tensor, copy)
        return copy

    @contextmanager
    def unblocked_output(self) -> Iterator[Tensor]:
        """Where a kernel that knows only strides writes dst."""
        output = self["dst"]
        if not output.md.is_blocked:
            yield output
            return
        self.notes.append(f"dst is reordered to {output.md.layout} afterwards")
        yield (copy := self.temporary(_without_blocks(output.md, None)))
        self.reorder(copy, output)


def _explain(check: Check, blame: Callable[[Refusal], Refusal], value: int) -> Refusal:
    return blame(check.explain(value))


def _without_blocks(md: Memory, innermost: int | None) -> Memory:
    """Unless another dim is asked for, blocked dims go innermost, as their blocks were."""
    order = sorted(md.order, key=lambda dim: dim == innermost)
    return Memory.dense(md.dims, md.dtype, Tag(tuple(order)))


def _border_launches(machine: Machine, tensor: Tensor, dims: Dims, origin: Dims) -> list[Launch]:
    """Zeroes all of a tensor's buffer but the box of `dims` at `origin`."""
    padded = tensor.md.padded
    if dims == padded:
        return []
    whole = Tensor(
        tensor.buffer, replace(tensor.md, dims=padded, parent=padded, origin=(0,) * len(dims))
    )
    margins = (
        whole.slice(dim, start, stop - start)
        for dim, extent in enumerate(padded)
        for start, stop in ((0, origin[dim]), (origin[dim] + dims[dim], extent))
    )
    return [launch for margin in margins for launch in stream(machine, margin, scalar(0))]
