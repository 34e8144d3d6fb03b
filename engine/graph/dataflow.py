"""A graph's steps in the form that passes rewrite."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from primd.engine.cancellation import checkpoint
from primd.engine.graph.addressing import translated
from primd.engine.ir.problem import ADDEND
from primd.engine.ir.signature import place_descriptor
from primd.engine.layout.buffers import Constant
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.schemas.errors import Refusal
from primd.schemas.ops import SPECS
from primd.schemas.ops.graph import GraphSpec


@dataclass(frozen=True)
class Use:
    """A value's buffer, as one argument sees it."""

    value: str
    md: Memory
    is_piece: bool = False  # a write that leaves the rest of the buffer to other steps


@dataclass(eq=False)
class Node:
    index: int  # of the step that it came from
    options: dict[str, Any]  # a spec; the descriptors in it are overridden by the uses
    reads: dict[str, Use]
    writes: dict[str, Use]

    @property
    def kind(self) -> str:
        return str(self.options["kind"])

    @property
    def label(self) -> str:
        return f"step {self.index} ({self.kind})"

    @property
    def blame(self) -> Callable[[Refusal], Refusal]:
        field, label = f"steps.{self.index}", self.label
        return lambda refusal: refusal.within(field, label)

    @property
    def post_ops(self) -> list[dict[str, Any]]:
        return list(self.options.get("post_ops", []))

    def is_quantized(self, *names: str) -> bool:
        masks = {**self.options.get("scales", {}), **self.options.get("zero_points", {})}
        return any(name in masks for name in names or masks)

    def field_of(self, argument: str) -> str | None:
        """The field that describes an argument, unless its layout is fixed."""
        head, _, rest = argument.partition(".")
        if head == "post_op" or rest.isdigit():
            return f"{head}s.{rest}"
        return argument if argument in SPECS[self.kind].model_fields else None

    def can_move(self, argument: str) -> bool:
        """A sum post-op's addend has dst's descriptor, which ties the two down."""
        return self.field_of(argument) is not None and not (
            argument == "dst" and ADDEND in self.reads
        )

    def document(self) -> dict[str, Any]:
        document = copy.deepcopy(self.options)
        for argument, use in (self.reads | self.writes).items():
            if field := self.field_of(argument):
                place_descriptor(document, field, use.md)
        return document


class Dataflow:
    def __init__(self, build: Builder[GraphSpec]) -> None:
        self.build, problem = build, build.problem
        self.outputs = set(problem.outputs)
        self.constants = {
            name: tensor.buffer
            for name, tensor in build.tensors.items()
            if isinstance(tensor.buffer, Constant)
        }
        self.nodes = []
        self._names = {name for step in problem.spec.steps for name in step["args"].values()}
        for index, (step, entry) in enumerate(zip(problem.steps, problem.spec.steps, strict=True)):
            names = entry["args"]
            inputs = {**step.inputs, **({ADDEND: step["dst"]} if ADDEND in names else {})}
            reads = {argument: Use(names[argument], md) for argument, md in inputs.items()}
            writes = {a: Use(names.get(a) or self.new_name(), md) for a, md in step.outputs.items()}
            self.nodes.append(Node(index, dict(step.document), reads, writes))

    def new_name(self) -> str:
        name = f"#{len(self._names)}"
        while name in self._names or name in self.build.tensors:
            name += "#"
        self._names.add(name)
        return name

    def note(self, text: str) -> None:
        self.build.notes.append(text)

    def readers(self, value: str) -> list[tuple[Node, str]]:
        checkpoint()  # every pass asks this, of every step
        return [
            (n, argument)
            for n in self.nodes
            for argument, use in n.reads.items()
            if use.value == value
        ]

    def producer(self, value: str) -> Node | None:
        """The step whose `dst` is the whole of `value`."""
        checkpoint()
        for node in self.nodes:
            if (dst := node.writes.get("dst")) and dst.value == value and not dst.is_piece:
                return node
        return None

    def drop_unused(self) -> None:
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if any(use.value in needed for use in node.writes.values()):
                needed.update(use.value for use in node.reads.values())
                kept.append(node)
            else:
                self.note(f"{node.label} is dropped: no output depends on it")
        self.nodes = kept[::-1]

    def redirected(self, old: Use, new: Use) -> list[tuple[Node, str, Use]] | None:
        """Every read of `old`, were its elements where `new` has them; None if one cannot be."""
        if old.value in self.outputs:
            return None
        moves = []
        for node, argument in self.readers(old.value):
            use = node.reads[argument]
            md = translated(use.md, old.md, new.md) if node.can_move(argument) else None
            if md is None:
                return None
            moves.append((node, argument, replace(use, value=new.value, md=md)))
        return moves

    def redirect(self, old: Use, new: Use) -> bool:
        moves = self.redirected(old, new)
        for node, argument, use in moves or ():
            node.reads[argument] = use
        return moves is not None
