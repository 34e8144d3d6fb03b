"""Reads a `.onnx` file, and moves its weights out into a store."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from primd.engine.cancellation import checkpoint
from primd.engine.importers.onnx.elements import array_of, dims_of, dtype_of
from primd.engine.layout.dtypes import Array
from primd.schemas.errors import InvalidArgument, Unreadable, brief
from primd.schemas.wire import raw

ExternalFile = Callable[[str], memoryview]  # the content at a location that the model names
_INLINE_BYTES = 4096  # a smaller tensor stays in the graph, where shapes can be read from it
_DATA_FIELDS = (
    "raw_data",
    "float_data",
    "int32_data",
    "int64_data",
    "double_data",
    "external_data",
)


def parse(content: bytes | memoryview) -> ModelProto:
    model = ModelProto()
    try:
        model.ParseFromString(content)  # type: ignore[arg-type]
    except DecodeError:
        found = "is cut off or damaged" if content[:1] == b"\x08" else "is not an ONNX model"
    else:
        if model.HasField("graph") and model.opset_import:
            return model
        # The opsets follow the graph, so a file may end neatly between the two.
        found = "has no graph or no opset, so it is cut off or is not an ONNX model"
    raise Unreadable(f"the file, of {len(content):,} bytes, {found}; send a whole .onnx file")


def external_locations(model: ModelProto) -> list[str]:
    external = (x for x in _tensors(model) if x.data_location == TensorProto.EXTERNAL)
    return list(dict.fromkeys(_entries(tensor).get("location", "") for tensor in external))


def move_weights(model: ModelProto, external: ExternalFile, store: Callable[[Array], str]) -> None:
    """Afterwards, a tensor either holds its data or has the id that `store` gave as its location."""
    for tensor in _tensors(model):
        checkpoint()
        is_external = tensor.data_location == TensorProto.EXTERNAL
        array = _read_external(tensor, external) if is_external else array_of(tensor)
        for field in _DATA_FIELDS:
            tensor.ClearField(field)  # type: ignore[arg-type]
        if array.nbytes <= _INLINE_BYTES:
            tensor.data_location, tensor.raw_data = TensorProto.DEFAULT, bytes(raw(array))
        else:
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=store(array))


def weight_id(tensor: TensorProto) -> str | None:
    """Of a tensor that `move_weights` has moved."""
    is_moved = tensor.data_location == TensorProto.EXTERNAL
    return _entries(tensor)["location"] if is_moved else None


def without_notes(model: ModelProto) -> bytes:
    """The model as it is stored. Exporters' notes can be larger than the graph."""
    model.ClearField("training_info")
    model.graph.ClearField("value_info")
    for node in model.graph.node:
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    return model.SerializeToString(deterministic=True)


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _read_external(tensor: TensorProto, external: ExternalFile) -> Array:
    entries, dims, dtype = _entries(tensor), dims_of(tensor), dtype_of(tensor.data_type)
    location, size = entries.get("location", ""), math.prod(dims) * dtype.size
    content = external(location)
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
    return np.ndarray(dims, dtype.numpy, content, offset)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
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
