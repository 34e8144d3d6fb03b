"""Reads a `.onnx` file, and moves its weights out into a store."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest

import numpy as np
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from primd.engine.cancellation import checkpoint
from primd.engine.importers.onnx.elements import array_of, memory_of
from primd.engine.importers.onnx.framing import merge_except
from primd.engine.layout.dtypes import Array
from primd.engine.limits import Limits
from primd.schemas.errors import InvalidArgument, Unreadable, brief
from primd.schemas.wire import raw

_INLINE_BYTES = 4096  # a smaller tensor stays in the graph, where shapes can be read from it
_DATA_FIELDS = (
    "raw_data",
    "float_data",
    "int32_data",
    "int64_data",
    "double_data",
    "external_data",
)


class OnnxFile:
    """The initializers' bytes stay where they are in `content`, and so are never copied."""

    def __init__(self, content: memoryview, limits: Limits) -> None:
        self.model = model = ModelProto()
        self._payloads: list[memoryview | None] = []  # of each initializer
        try:
            for graph in merge_except(model, content, "graph", limits):
                model.graph.SetInParent()
                for tensor in merge_except(model.graph, graph, "initializer", limits):
                    found = merge_except(model.graph.initializer.add(), tensor, "raw_data", limits)
                    self._payloads.append(found[-1] if found else None)
        except DecodeError:
            starts_as_a_model = bytes(content[:1]) == b"\x08"  # the key of ir_version
            fault = "is cut off or damaged" if starts_as_a_model else "is not an ONNX model"
        else:
            if model.HasField("graph") and model.opset_import:
                return
            # The opsets follow the graph, so a file may end neatly between the two.
            fault = "has no graph or no opset, so it is cut off or is not an ONNX model"
        raise Unreadable(f"the file, of {len(content):,} bytes, {fault}; send a whole .onnx file")

    def external_locations(self) -> list[str]:
        external = (x for x in _tensors(self.model) if x.data_location == TensorProto.EXTERNAL)
        return list(dict.fromkeys(_location(tensor) for tensor in external))

    def move_weights(
        self, external: Mapping[str, memoryview], store: Callable[[Array], str]
    ) -> set[str]:
        """Afterwards a tensor holds its data, or has the id that `store` gave as its location."""
        ids = set()
        for tensor, payload in zip_longest(_tensors(self.model), self._payloads):
            checkpoint()
            if tensor.data_location == TensorProto.EXTERNAL:
                array = _read_external(tensor, external[_location(tensor)])
            else:
                array = array_of(tensor, payload)
            for field in _DATA_FIELDS:
                tensor.ClearField(field)
            if array.nbytes <= _INLINE_BYTES:
                tensor.data_location, tensor.raw_data = TensorProto.DEFAULT, bytes(raw(array))
            else:
                tensor.data_location = TensorProto.EXTERNAL
                ids.add(id := store(array))
                tensor.external_data.add(key="location", value=id)
        return ids

    def without_notes(self) -> Array:
        """The model's bytes, as it is stored. Exporters' notes can be larger than the graph."""
        self.model.ClearField("training_info")
        self.model.graph.ClearField("value_info")
        for node in self.model.graph.node:
            node.ClearField("doc_string")
            node.ClearField("metadata_props")
        return np.frombuffer(self.model.SerializeToString(deterministic=True), np.uint8)


def parse_stored(content: memoryview) -> ModelProto:
    model: ModelProto = ModelProto.FromString(bytes(content))
    return model


def weight_id(tensor: TensorProto) -> str | None:
    """The id that `move_weights` stored a tensor under. None if it holds its own data."""
    is_moved = tensor.data_location == TensorProto.EXTERNAL
    return _location(tensor) if is_moved else None


def _location(tensor: TensorProto) -> str:
    return str(_entries(tensor).get("location", ""))


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _read_external(tensor: TensorProto, content: memoryview) -> Array:
    entries, md = _entries(tensor), memory_of(tensor)
    location, size = _location(tensor), md.nbytes
    try:
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or size)
    except ValueError:
        offset = length = -1
    if offset < 0 or length != size or offset + size > len(content):
        raise InvalidArgument(
            f"the tensor {brief(tensor.name)} needs {size:,} bytes from offset "
            f"{brief(entries.get('offset', '0'))} of {brief(location)}, which has "
            f"{len(content):,}; send the whole file, from the same export"
        )
    return np.ndarray(md.wire_shape, md.dtype.numpy, content, offset)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The graph's initializers come first."""
    yield from _in_graph(model.graph)
    for function in model.functions:
        yield from _in_nodes(function.node)
        yield from _in_attributes(function.attribute_proto)


def _in_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        yield from _in_attributes(node.attribute)


def _in_attributes(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _in_graph(attribute.g)
