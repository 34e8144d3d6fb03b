"""Goes through a model's nodes, and has each add its steps."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from contextlib import suppress

import numpy as np
from onnx import FunctionProto, TensorProto, TypeProto, helper, numpy_helper

from primd.engine.cancellation import checkpoint
from primd.engine.importers.onnx import support
from primd.engine.importers.onnx.bodies import Body, Node
from primd.engine.importers.onnx.elements import ELEMENT_TYPES, array_of, memory_of
from primd.engine.importers.onnx.files import weight_id
from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.operators import LOWERINGS
from primd.engine.importers.onnx.registry import NotLowered
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType
from primd.schemas.errors import InvalidArgument, Refusal, Unsupported

Scope = MutableMapping[str, Value | None]  # None for a function's input that its caller left out
_MAX_DEPTH = 32
_SECONDS_PER_NODE = 2e-4
# What a lowering raises by itself when a model breaks ONNX's rules.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Interpreter:
    def __init__(self, graph: Graph, functions: Mapping[Hashable, FunctionProto]) -> None:
        self._graph, self._functions = graph, functions
        self._node_count = self._depth = 0

    def run(self, body: Body, scope: Scope, caller: str = "") -> list[Value | None]:
        """`caller` is the label of the node that ONNX spells out as `body`."""
        scope.update({name: self._tensor(x) for name, x in body.initializers.items()})
        checkpoint(len(body.needed_nodes) * _SECONDS_PER_NODE)
        for node in body.needed_nodes:
            checkpoint()
            self._node_count += 1
            self._graph.limits.check(
                "max_nodes", self._node_count, "nodes, with functions expanded"
            )
            inputs = [scope[name] if name else None for name in node.inputs]
            outputs = self._outputs(node, inputs, scope, caller or node.label)
            if len(outputs) < len(node.outputs):
                message = f"{node.label} names {len(node.outputs)} outputs but gives {len(outputs)}"
                raise InvalidArgument(f"{message}; export the model again")
            scope.update(zip(node.outputs, outputs, strict=False))
        return [scope[name] if name else None for name in body.outputs]

    def _outputs(
        self, node: Node, inputs: list[Value | None], scope: Scope, label: str
    ) -> Sequence[Value | None]:
        if function := self._functions.get(node.function_key):
            body = Body.of_function(function, node.opsets, node.attributes)
            support.refuse(support.lacking_in(body, self._functions))
            return self._call(body, inputs, "")
        graph = self._graph
        graph.label, graph.opset, graph.output_count = label, node.opset, len(node.outputs)
        try:
            found = self._lowered(node, inputs)
        except Refusal as refusal:
            raise type(refusal)(f"{label}: {refusal.message}") from None
        except _MALFORMED as error:
            shapes = ", ".join(f"{x.dtype}{list(x.dims)}" for x in inputs if x)
            message = f"{label} does not suit its inputs {shapes:.200}: {error!s:.200}"
            raise InvalidArgument(message) from error
        if not isinstance(found, Body):
            return [found] if isinstance(found, Value) else found
        if node.branches:
            return self.run(found, ChainMap({}, scope))
        return self._call(found, inputs, label)

    def _lowered(self, node: Node, inputs: list[Value | None]) -> Value | Sequence[Value] | Body:
        if lowering := LOWERINGS.get(node.qualified_name):
            options = {
                name: self._tensor(x) if isinstance(x, TensorProto) else x
                for name, x in node.options.items()
            }
            with suppress(NotLowered):
                return lowering.function(self._graph, *inputs, **options)
        try:
            return support.function_of(node, [_type_of(x, _unless_free) for x in inputs])
        except Unsupported:  # some functions need sizes, and then hold only at those
            return support.function_of(node, [_type_of(x, int) for x in inputs])

    def _call(self, body: Body, inputs: list[Value | None], caller: str) -> list[Value | None]:
        if self._depth == _MAX_DEPTH:
            raise InvalidArgument(f"functions call each other over {_MAX_DEPTH} deep, or for ever")
        scope: Scope = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
        self._depth += 1
        outputs = self.run(body, scope, caller)
        self._depth -= 1
        return outputs

    def _tensor(self, tensor: TensorProto) -> Value:
        md = memory_of(tensor)
        if id := weight_id(tensor):
            return self._graph.weight(id, md.dims, md.dtype)
        if md.dtype.is_sent_as_bytes:  # too small to be worth keeping packed
            values = numpy_helper.to_array(tensor).astype(np.float32)
            wider = {DType.e8m0: DType.f32, DType.f4_e2m1: DType.f8_e4m3}.get(md.dtype, DType.s8)
            return self._graph.constant(values, wider)
        return self._graph.constant(array_of(tensor), md.dtype)


def _type_of(value: Value | None, size: Callable[[int], int | None]) -> TypeProto:
    if value is None:
        return TypeProto()
    return helper.make_tensor_type_proto(ELEMENT_TYPES[value.dtype], list(map(size, value.dims)))


def _unless_free(size: int) -> int | None:
    return size if isinstance(size, int) else None
