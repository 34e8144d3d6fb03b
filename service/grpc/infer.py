"""ModelInfer: reads a request's tensors, runs the call, and writes its reply."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from primd.engine.ir.payloads import converted
from primd.engine.layout.dtypes import Array, DType
from primd.engine.literals import read_datatype, read_shape
from primd.engine.primitive import Execution
from primd.engine.resolved import ResolvedSpec
from primd.engine.session import check_sequence
from primd.engine.verbosity import Verbosity
from primd.schemas.errors import InvalidArgument, OverLimit, brief
from primd.schemas.sequences import sequence_call
from primd.schemas.wire import DATATYPE_OF, Json
from primd.service import execution, inference
from primd.service.exchange import Exchange
from primd.service.formats import classification, fields
from primd.service.formats.header import DeclaredType, check_stored
from primd.service.formats.selection import Selection
from primd.service.grpc.messages import CLASSES

MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit
_INLINE_BYTES = 1 << 16  # a larger request is read off the event loop
_REPLY_FIELDS_BYTES = 1 << 16  # room for all of a reply but its tensors
_COPIES = 3  # a tensor is in the wire's bytes, the message and an array
_CONVERTED_AT_ONCE = 1 << 16
# Where the protocol puts the values of each datatype, if they do not come as raw bytes.
_CONTENTS = {
    "BOOL": ("bool_contents", np.bool_),
    "INT8": ("int_contents", np.int64),
    "INT32": ("int_contents", np.int32),
    "INT64": ("int64_contents", np.int64),
    "UINT8": ("uint_contents", np.int64),
    "FP32": ("fp32_contents", np.float32),
    "FP64": ("fp64_contents", np.float64),
}
# Each call has one reply, which is its final one, so no empty one is ever due.
_OWN_PARAMETERS = {"verbose": str, "triton_enable_empty_final_response": bool}
_REQUEST = fields.MESSAGE._replace(parameters=fields.MESSAGE.parameters | _OWN_PARAMETERS)


class _Inputs(NamedTuple):
    arrays: dict[str, Array]
    stored: dict[str, tuple[str, DeclaredType]]


async def infer(exchange: Exchange, request: Any) -> bytes:
    state, name, version = exchange.state, request.model_name, request.model_version or None
    exchange.owner = name
    exchange.reserve(_COPIES * exchange.received)
    spec = await inference.resolved(exchange, name, version)
    exchange.model, exchange.kind = spec.model, spec.problem.spec.kind
    state.settings.limits.check("max_arguments", len(request.inputs), "inputs", "inputs")
    state.settings.limits.check("max_arguments", len(request.outputs), "outputs", "outputs")
    parameters = _parameters(request, _REQUEST, "")
    verbosity = Verbosity.parse(parameters.get("verbose") or "profile")
    check_sequence(spec, sequence := sequence_call(parameters))
    if sequence and spec.model and version is None:
        spec = await state.in_sequence(exchange, spec, sequence)
        exchange.model = spec.model

    lane = state.lanes.files if exchange.received > _INLINE_BYTES else None
    inputs, stored = await exchange.compute(lane, partial(_read_inputs, request))
    for input, (id, declared) in stored.items():
        inputs[input] = await state.stored_input(input, id)
        check_stored(input, declared, inputs[input])
    creation = await state.prepare(exchange, spec, inputs)
    state.session.check_inputs(creation, inputs)
    selection = _selection(exchange, request, creation.primitive.problem.outputs)
    ids = {input: id for input, (id, _) in stored.items()}
    call = execution.Call(spec, creation, inputs, verbosity, sequence, ids)
    reply = partial(_reply, request, spec, selection)
    return await execution.run(exchange, call, selection, exchange.received, reply)


def _parameters(holder: Any, allowed: fields.Allowed, path: str) -> Json:
    values = {}
    for entry in holder.parameters:
        choice = entry.value.WhichOneof("choice")
        values[entry.key] = choice and getattr(entry.value, choice)
    return fields.checked_parameters({"parameters": values}, allowed, path)


def _read_inputs(request: Any) -> _Inputs:
    inputs, raw = _Inputs({}, {}), list(request.raw_input_contents)
    has_raw = bool(raw)
    sent: dict[str, Any] = {}  # the tensors whose values are in the request
    for tensor in request.inputs:
        name = tensor.name
        if name in inputs.stored or name in sent:
            raise fields.sent_twice(name)
        id = _parameters(tensor, fields.INPUT, f"{name}.").get("tensor_id")
        if (has_raw or id) and tensor.contents.ListFields():
            other = "a tensor_id" if id else "the request has raw_input_contents"
            raise InvalidArgument(f"{brief(name)} has contents, and {other}; give one", field=name)
        if id:
            dtype = read_datatype(name, tensor.datatype) if tensor.datatype else None
            inputs.stored[name] = id, DeclaredType(dtype, read_shape(name, [*tensor.shape]) or None)
        else:
            sent[name] = tensor
    if has_raw and len(raw) != len(sent):
        message = f"there are {len(raw)} raw_input_contents for {len(sent)} inputs; give one each"
        raise InvalidArgument(message, field="raw_input_contents")
    for index, (name, tensor) in enumerate(sent.items()):
        dtype, shape = read_datatype(name, tensor.datatype), read_shape(name, [*tensor.shape])
        flat = _from_bytes(name, raw[index], dtype) if has_raw else _from_values(tensor, dtype)
        if flat.size != math.prod(shape):
            message = f"{brief(name)} has shape {list(shape)} but {flat.size} elements were sent"
            raise InvalidArgument(f"{message}; make them agree", field=name)
        inputs.arrays[name] = flat.reshape(shape)
    return inputs


def _from_bytes(name: str, content: bytes, dtype: np.dtype[Any]) -> Array:
    if len(content) % dtype.itemsize:
        message = f"{brief(name)} has {len(content)} bytes, which are no whole number of {dtype}"
        raise InvalidArgument(f"{message}; check its datatype", field=name)
    return np.frombuffer(content, dtype)


def _from_values(tensor: Any, dtype: np.dtype[Any]) -> Array:
    name, datatype = tensor.name, DATATYPE_OF[dtype]
    place, wide = _CONTENTS.get(datatype, ("raw_input_contents", np.float32))
    for field, _ in tensor.contents.ListFields():
        if field.name != place:
            message = f"{brief(name)} is {datatype} but has {field.name}; send it in {place}"
            raise InvalidArgument(message, field=name)
    values = getattr(tensor.contents, place, ())
    array: Array = np.empty(len(values), wide)
    for start in range(0, len(values), _CONVERTED_AT_ONCE):  # in pieces, to share the GIL
        array[start : start + _CONVERTED_AT_ONCE] = values[start : start + _CONVERTED_AT_ONCE]
    return converted(name, array, DType.exactly(dtype))


def _selection(exchange: Exchange, request: Any, outputs: Any) -> Selection:
    listed = [
        {
            "name": x.name,
            "parameters": _parameters(x, fields.OUTPUT, f"outputs.{index}.")
            | {"binary_data": True},
        }
        for index, x in enumerate(request.outputs)
    ]
    header = {"outputs": listed, "parameters": {"binary_data_output": True}}
    selection = Selection(outputs, header, (), "")
    selection.check(exchange.state.settings.max_json_elements)
    size = sum([outputs[name].nbytes for name, x in selection.encodings.items() if not x.classes])
    if size > MAX_MESSAGE_BYTES - _REPLY_FIELDS_BYTES:
        message = f"the reply would have {size:,} bytes, and gRPC's limit is 2 GiB; use HTTP"
        raise OverLimit(message, field="outputs")
    selection.memory += (_COPIES - 1) * size
    selection.nanoseconds += size // 2
    return selection


def _reply(request: Any, spec: ResolvedSpec, selection: Selection, done: Execution) -> bytes:
    found = inference.reply_fields(request.model_name, spec, request.id, done)
    parameters = found.pop("parameters")
    reply = CLASSES["InferResponse"](**found, parameters=list(_as_parameters(parameters)))
    for name, encoding in selection.encodings.items():
        array = done.outputs[name]
        if encoding.classes:
            datatype, shape = "BYTES", classification.result_shape(array.shape, encoding.classes)
            strings = classification.strings(array, encoding.classes)
            content = b"".join(map(classification.as_binary, strings))
        else:
            datatype, shape, content = DATATYPE_OF[array.dtype], array.shape, array.tobytes()
        reply.outputs.add(name=name, datatype=datatype, shape=shape)
        reply.raw_output_contents.append(content)
    serialized: bytes = reply.SerializeToString()
    return serialized


def _as_parameters(values: Json) -> Iterable[Json]:
    for key, value in values.items():
        choice = "string_param" if isinstance(value, str) else "int64_param"
        yield {"key": key, "value": {choice: value}}
