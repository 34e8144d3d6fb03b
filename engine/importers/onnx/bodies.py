"""The nodes of a graph or a function, in an order in which they can run."""

import graphlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    helper,
)

from primd.engine.cancellation import checkpoint
from primd.engine.layout.cached import cached_property
from primd.schemas.errors import InvalidArgument, brief

Opsets = Mapping[str, int]  # by domain
Attributes = Mapping[str, AttributeProto]


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Node:
    def __init__(self, proto: NodeProto, opsets: Opsets, bound: Attributes) -> None:
        """`bound` has the attributes of the function call that this node is a part of."""
        self.operator, self.domain = str(proto.op_type), _domain(proto.domain)
        self.qualified_name = f"{self.domain}.{self.operator}" if self.domain else self.operator
        self.function_key = (self.domain, self.operator, proto.overload)
        self.opsets, self.opset = opsets, opsets.get(self.domain, 0)
        self.inputs, self.outputs = _trimmed(proto.input), _trimmed(proto.output)
        self.attributes = {
            x.name: bound[x.ref_attr_name] if x.ref_attr_name else x
            for x in proto.attribute
            if not x.ref_attr_name or x.ref_attr_name in bound
        }
        self.branches = {
            name: Body.of_graph(x.g, opsets, bound)
            for name, x in self.attributes.items()
            if x.type == AttributeProto.GRAPH
        }
        name = proto.name or next(iter(self.outputs), "")
        self.label = f"node {brief(name, 100)} ({brief(self.operator)[1:-1]})"

    @property
    def reads(self) -> list[str]:
        """Its inputs, and what its branches take from around them."""
        captured = [name for branch in self.branches.values() for name in branch.captured]
        return [name for name in self.inputs if name] + captured

    @cached_property
    def options(self) -> dict[str, Any]:
        """The attributes as Python values. A tensor stays a proto."""
        return {name: _value(x) for name, x in self.attributes.items()} | self.branches

    def as_proto(self) -> NodeProto:
        proto = helper.make_node(self.operator, self.inputs, self.outputs, domain=self.domain)
        for name, attribute in self.attributes.items():
            proto.attribute.append(attribute)
            proto.attribute[-1].name = name
        return proto


class _Order(NamedTuple):
    nodes: list[Node]
    captured: list[str]


@dataclass(frozen=True)
class Body:
    inputs: Sequence[str]
    outputs: Sequence[str]
    initializers: Mapping[str, TensorProto]
    nodes: list[Node]
    captured: list[str]  # names that it reads and does not define

    @staticmethod
    def of_graph(graph: GraphProto, opsets: Opsets, bound: Attributes) -> "Body":
        initializers = {tensor.name: tensor for tensor in graph.initializer}
        # Before IR version 4, every initializer was listed as an input too.
        inputs = [x.name for x in graph.input if x.name not in initializers]
        outputs = [x.name for x in graph.output]
        nodes = [Node(proto, opsets, bound) for proto in graph.node]
        return Body(
            inputs, outputs, initializers, *_ordered(nodes, {*inputs, *initializers}, outputs)
        )

    @staticmethod
    def of_function(function: FunctionProto, opsets: Opsets, given: Attributes) -> "Body":
        bound = {**{x.name: x for x in function.attribute_proto}, **given}
        opsets = {**opsets, **opsets_of(function.opset_import)}
        nodes = [Node(proto, opsets, bound) for proto in function.node]
        inputs, outputs = list(function.input), list(function.output)
        return Body(inputs, outputs, {}, *_ordered(nodes, set(inputs), outputs)).closed()

    def closed(self) -> "Body":
        """Returns itself, or refuses if it reads a name that it does not define."""
        if self.captured:
            message = f"no node, input or initializer gives {brief(self.captured[0])}"
            raise InvalidArgument(f"{message}; export the model again")
        return self

    @cached_property
    def needed_nodes(self) -> list[Node]:
        """Those that an output depends on."""
        wanted, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.reads)
                nodes.append(node)
        return nodes[::-1]


def _trimmed(names: Iterable[str]) -> list[str]:
    """An empty name is an optional argument that is left out."""
    listed = list(names)
    while listed and not listed[-1]:
        listed.pop()
    return listed


def _value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:  # names of activations, which come in any case
        value = b" ".join(value).lower()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _ordered(nodes: list[Node], given: Collection[str], outputs: Sequence[str]) -> _Order:
    """The file's order if that works, because an exporter's keeps few values alive at once."""
    writers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        checkpoint()
        for name in filter(None, node.outputs):
            if name in given or name in writers:
                raise InvalidArgument(f"{node.label} assigns {brief(name)} again; use a new name")
            writers[name] = index
    reads = [node.reads for node in nodes]
    names = dict.fromkeys([*(name for each in reads for name in each), *filter(None, outputs)])
    captured = [name for name in names if name not in writers and name not in given]
    sources = {i: [writers[x] for x in each if x in writers] for i, each in enumerate(reads)}
    if all(source < index for index, each in sources.items() for source in each):
        return _Order(nodes, captured)
    try:
        return _Order(
            [nodes[i] for i in graphlib.TopologicalSorter(sources).static_order()], captured
        )
    except graphlib.CycleError as error:
        cycle = " -> ".join(nodes[index].label for index in error.args[1][:6])
        raise InvalidArgument(f"the graph has a cycle: {cycle}; export the model again") from None
