"""A graph in the form that passes rewrite: typed nodes, and values that know their uses."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import ADDEND, NEXT, Problem, Step
from primd.engine.layout.addressing import same_elements, translated
from primd.engine.layout.buffers import Argument, Buffer, Constant
from primd.engine.layout.memory import Memory
from primd.schemas.errors import Refusal
from primd.schemas.ops.base import Spec
from primd.schemas.ops.reorder import COPY
from primd.schemas.post_ops import AnyPostOp, SumPostOp


@dataclass(eq=False, slots=True)
class Value:
    """A buffer that is written once. Each use reads it through a descriptor of its own."""

    buffer: Buffer | None = None  # None for one that will be scratch
    is_output: bool = False
    is_state: bool = False  # an output that is not returned, but is a state's next content
    producer: "Node | None" = None  # the node whose dst is all of it
    uses: dict["Use", None] = field(default_factory=dict)

    @property
    def is_constant(self) -> bool:
        return self.buffer is not None and self.buffer.is_constant

    @property
    def number(self) -> float | None:
        """Its one element, if it is known to be a single f32."""
        array = self.buffer.array if isinstance(self.buffer, Constant) else None
        return (
            array.item() if array is not None and array.size == 1 and array.dtype == "f4" else None
        )

    @property
    def is_zero(self) -> bool:
        """Whether it is known to be one number, which is +0."""
        array = self.buffer.array if isinstance(self.buffer, Constant) else None
        return array is not None and array.size == 1 and not any(array.tobytes())


class Use:
    """A node's read of a value. An argument without a descriptor, such as a scale, cannot move."""

    __slots__ = ("can_move", "md", "node", "value")

    def __init__(self, node: "Node", value: Value, md: Memory, *, can_move: bool = True) -> None:
        self.node, self.value, self.md, self.can_move = node, value, md, can_move
        value.uses[self] = None

    def move(self, value: Value, md: Memory) -> None:
        self.drop()
        self.value, self.md = value, md
        value.uses[self] = None

    def drop(self) -> None:
        del self.value.uses[self]


class Place(NamedTuple):
    """Where some elements lie."""

    value: Value
    md: Memory
    is_piece: bool = False  # other nodes write the rest of the buffer


class State(NamedTuple):
    value: Value  # as the call finds it
    following: Value  # as the call leaves it
    md: Memory


@dataclass(eq=False, slots=True)
class PostOp:
    """`operands` go by role. Without "src0", that is the result of the post-op before."""

    function: AnyPostOp
    operands: dict[str, "Operand"]


Operand = Use | PostOp | None  # a tensor, an earlier post-op's result, or the node's own result


@dataclass(eq=False, slots=True)
class Node:
    index: int  # of the step that it came from
    spec: Spec  # for its options alone; descriptors and post-ops are in the fields below
    order: tuple[int, ...]  # nodes run sorted by this
    reads: dict[str, Use] = field(default_factory=dict)
    post_ops: list[PostOp] = field(default_factory=list)
    writes: dict[str, Place] = field(default_factory=dict)
    is_view: bool = False  # a copy that stands for a reshape, transpose, slice or broadcast
    origin: str = ""  # that of its step

    @property
    def kind(self) -> str:
        return f"{self.spec.kind}_backward" if self.spec.gradients else self.spec.kind

    @property
    def label(self) -> str:
        return self.origin or f"step {self.index} ({'view' if self.is_view else self.kind})"

    def label_beside(self, other: "Node") -> str:
        """One imported node may have become both."""
        return "its own earlier step" if self.label == other.label else self.label

    @property
    def blame(self) -> Callable[[Refusal], Refusal]:
        """A function that says a refusal arose here. It does not keep the node alive."""
        return partial(blamed, self.label, None if self.origin else f"steps.{self.index}")

    @property
    def uses(self) -> list[Use]:
        operands = (x for op in self.post_ops for x in op.operands.values())
        return [*self.reads.values(), *[x for x in operands if isinstance(x, Use)]]

    def is_quantized(self, *names: str) -> bool:
        """Whether any of these arguments is. Without names, whether any at all is."""
        quantized = self.spec.scales.keys() | self.spec.zero_points.keys()
        return bool(quantized.intersection(names) if names else quantized)

    @property
    def dst_can_move(self) -> bool:
        """A sum post-op's addend has dst's descriptor, which ties the two down."""
        return "dst" in self.writes and ADDEND not in self.reads

    def write(self, argument: str, place: Place) -> None:
        self.writes[argument] = place
        if argument == "dst":
            place.value.producer = None if place.is_piece else self

    def as_primitive(self) -> tuple[Problem[Any], dict[str, Value]]:
        """The problem that this node now is, and the value of each of its arguments."""
        reads, reused = dict(self.reads), {}
        if not any(isinstance(op.function, SumPostOp) for op in self.post_ops):
            reads.pop(ADDEND, None)  # it only fills dst's gaps
        for index, op in enumerate(self.post_ops):
            for role, operand in op.operands.items():
                if isinstance(operand, Use):
                    reads[f"post_op.{index}.{role}"] = operand
                    continue
                result = self.post_ops.index(operand) + 1 if operand else 0
                if role != "src0" or result != index:
                    reused[f"post_op.{index}.{role}"] = result
        spec = self.spec
        if self.post_ops:
            spec = spec.model_copy(update={"post_ops": tuple(op.function for op in self.post_ops)})
        problem = Problem(
            spec,
            {name: use.md for name, use in reads.items()},
            {name: place.md for name, place in self.writes.items()},
            reused_results=reused,
        )
        values = {name: use.value for name, use in reads.items()}
        return problem, values | {name: place.value for name, place in self.writes.items()}


class Graph:
    def __init__(self, problem: Problem[Any], buffers: Mapping[str, Buffer]) -> None:
        """`buffers` has those of the graph's inputs, constants and outputs."""
        values = {name: Value(x, name in problem.outputs) for name, x in buffers.items()}
        self.inputs = [Place(values[name], md) for name, md in problem.free_inputs.items()]
        self.notes: list[str] = []  # for `dispatch` lines
        self._nodes: dict[Node, None] = {}
        self._steps = problem.steps
        self.state: list[State] = []
        copies = []
        for name, md in problem.state.items():
            if (following := problem.spec.state[name]) != name:
                state = State(values[name], Value(Argument(NEXT + name), True, True), md)
                self.state.append(state)
                if values.setdefault(following, state.following) is not state.following:
                    copies.append((following, state))
        for index, step in enumerate(problem.steps):
            checkpoint()
            self._nodes[_node_of(index, step, values)] = None
        last = len(problem.steps) - 1
        for position, (name, state) in enumerate(copies):
            flat = state.md.flat_payload
            self.add_copy(
                last, (last + 1, position), Place(values[name], flat), Place(state.following, flat)
            )

    def nodes(self, *, backwards: bool = False) -> Iterator[Node]:
        """In running order. The caller may add and remove nodes meanwhile."""
        for node in sorted(self._nodes, key=lambda node: node.order, reverse=backwards):
            checkpoint()
            if node in self._nodes:
                yield node

    def add_copy(self, index: int, order: tuple[int, ...], src: Place, dst: Place) -> Node:
        node = Node(index, COPY, order, origin=self._steps[index].origin)
        node.reads["src"] = Use(node, src.value, src.md)
        node.write("dst", dst)
        self._nodes[node] = None
        return node

    def remove(self, node: Node) -> None:
        for use in node.uses:
            use.drop()
        for place in node.writes.values():
            if place.value.producer is node:
                place.value.producer = None
        node.reads, node.post_ops = {}, []
        del self._nodes[node]

    def clear(self) -> None:
        """Breaks the cycles, or the constants would stay in memory until a garbage collection."""
        for node in list(self._nodes):
            self.remove(node)

    def absorb(self, producer: Node, node: Node) -> None:
        """Removes `node`, whose dst and turn go to `producer`. Move any uses to that first."""
        producer.order = node.order
        producer.write("dst", node.writes["dst"])
        self.remove(node)


def blamed(label: str, field: str | None, refusal: Refusal) -> Refusal:
    if field is None:  # an imported model has no fields
        return type(refusal)(f"{label}: {refusal.message}")
    return refusal.within(field, label)


def redirect(*moves: tuple[Place, Place]) -> bool:
    """For each (old, new), moves every use of old to new. If any cannot move, none does."""
    changes = []
    for old, new in moves:
        if old.value.is_output:
            return False
        for use in old.value.uses:
            md = translated(use.md, old.md, new.md)
            if md is not None and same_elements(md, use.md):
                md = use.md
            elif md is None or not use.can_move:
                return False
            changes.append((use, new.value, md))
    for use, value, md in changes:
        use.move(value, md)
    return True


def _node_of(index: int, step: Step, values: dict[str, Value]) -> Node:
    problem, names, origin = step
    node = Node(index, problem.spec, (index,), origin=origin)
    node.post_ops = [PostOp(function, {}) for function in problem.spec.post_ops]
    for argument, md in problem.inputs.items():
        use = Use(node, values[names[argument]], md, can_move=argument in problem.fields)
        if argument.startswith("post_op."):
            _, position, role = argument.split(".")
            node.post_ops[int(position)].operands[role] = use
        else:
            node.reads[argument] = use
    if ADDEND in names and ADDEND not in node.reads:
        node.reads[ADDEND] = Use(node, values[names[ADDEND]], problem["dst"], can_move=False)
    for argument, md in problem.outputs.items():
        value = values.setdefault(names[argument], Value()) if argument in names else Value()
        node.write(argument, Place(value, md))
    return node
