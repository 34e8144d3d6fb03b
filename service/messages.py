"""Reads a request's tensors, in any of the forms that they come in.

The header is read first, so that a request can be refused before its buffers are allocated.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from engine.core.cache import Cache
from engine.core.dtypes import Array, aligned_empty
from primd._wire import HEADER_LENGTH, Head, Payloads
from schemas.errors import InvalidArgument, Unreadable, brief
from service.body import Body
from service.formats import multipart, npy, safetensors
from service.formats.tensors import read_data, read_datatype, read_shape
from service.settings import Settings


class _Parsed(NamedTuple):
    header: dict[str, Any]
    pending: dict[str, Head]
    stored: dict[str, str]
    checked: dict[Hashable, Any]


# A client in a loop repeats one header, and reading it costs more than a small kernel.
_headers: Cache[_Parsed] = Cache(256)
_REMEMBERED_BYTES = 4096


@dataclass
class Message:
    body: Body
    header: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    pending: dict[str, Head] = field(default_factory=dict)  # whose bytes are still in the body
    stored: dict[str, str] = field(default_factory=dict)  # name -> tensor id
    checked: dict[Hashable, Any] = field(default_factory=dict)  # shared by all with this header

    @property
    def heads(self) -> dict[str, Head]:
        return {name: Head(x.dtype, x.shape) for name, x in self.arrays.items()} | self.pending

    async def read_tensors(self) -> dict[str, Array]:
        self.body.check_size(size := sum([head.nbytes for head in self.pending.values()]))
        payloads = Payloads(self.pending.values(), aligned_empty)
        while payloads.missing >= 0 and (chunk := await self.body.chunk()):
            payloads.feed(chunk)
        if payloads.missing:
            found = "more" if payloads.missing < 0 else f"only {size - payloads.missing}"
            raise Unreadable(
                f"the header describes {size} bytes of tensors but {found} follow it; check each "
                "binary_data_size and Inference-Header-Content-Length"
            )
        return self.arrays | dict(zip(self.pending, payloads.arrays, strict=True))


async def read_message(headers: dict[str, str], body: Body, settings: Settings) -> Message:
    content_type = headers.get("content-type", "")
    if content_type.lower().startswith(multipart.MEDIA_TYPE):
        return await _from_form(content_type, body, settings)
    length = headers.get(HEADER_LENGTH)
    if length is None:
        return _from_header(await body.json(), body, settings)
    if not (length.isascii() and length.isdecimal() and len(length) < 19):
        raise Unreadable(
            f"Inference-Header-Content-Length is {brief(length)}; give a count of bytes"
        )
    text = await _read_header(body, int(length))
    if known := _headers.get(text):
        return Message(body, known.header, {}, known.pending, known.stored, known.checked)
    message = _from_header(body.parse(text, "the header"), body, settings)
    if not message.arrays and len(text) <= _REMEMBERED_BYTES:
        _headers.put(
            text, _Parsed(message.header, message.pending, message.stored, message.checked)
        )
    return message


async def read_upload(headers: dict[str, str], body: Body, settings: Settings) -> Message:
    """A message, or else a `.npy` or `.safetensors` file, told by its first bytes."""
    prefix = await body.peek(16)
    if prefix.startswith(npy.MAGIC):
        return Message(body, arrays={"tensor": npy.read("tensor", await body.whole())})
    if not safetensors.starts_like(prefix):
        return await read_message(headers, body, settings)
    length = safetensors.header_length(await body.read(safetensors.LENGTH_BYTES))
    heads = safetensors.read_header(await _read_header(body, length))
    settings.limits.check("max_arguments", len(heads), "tensors")
    return Message(body, pending=heads)


async def _read_header(body: Body, length: int) -> bytes:
    body.check_json_size(length)
    text = await body.read(length)
    if len(text) < length:
        raise Unreadable(f"the header should be {length} bytes but the body has only {len(text)}")
    return text


async def _from_form(content_type: str, body: Body, settings: Settings) -> Message:
    form = multipart.Form(content_type, settings.max_arguments + 1)
    while chunk := await body.chunk():
        form.feed(chunk)
    message = Message(body)
    for name, content in form.finish().items():
        if name == "primitive":
            message.header[name] = body.parse(bytes(content), "the primitive part")
        else:
            message.arrays[name] = npy.read(name, content)
    return message


def _from_header(header: object, body: Body, settings: Settings) -> Message:
    entries = header.get("inputs", []) if isinstance(header, dict) else None
    if not isinstance(header, dict) or not isinstance(entries, list):
        raise InvalidArgument(
            'a message is a JSON object whose "inputs" is a list of '
            '{"name", "datatype", "shape", "data"}',
            field="inputs",
        )
    if len(entries) > settings.max_arguments:
        settings.limits.check("max_arguments", len(entries), "inputs", "inputs")
    message, names = Message(body, header), set()
    for index, entry in enumerate(entries):
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str):
            raise InvalidArgument(f'input {index} has no "name"; add one', field=f"inputs.{index}")
        if name in names:
            raise InvalidArgument(f"{brief(name)} is sent twice; send it once", field=name)
        names.add(name)
        _add_entry(message, name, entry)
    body.check_size(sum(head.nbytes for head in message.pending.values()))
    return message


def _add_entry(message: Message, name: str, entry: dict[str, Any]) -> None:
    parameters = parameters_of(entry, name)
    size, stored = parameters.get("binary_data_size"), parameters.get("tensor_id")
    if [size, stored, entry.get("data")].count(None) != 2:
        raise InvalidArgument(
            f"{name} needs just one of data, parameters.binary_data_size and parameters.tensor_id",
            field=name,
        )
    if stored is not None:
        message.stored[name] = str(stored)
    elif size is None:
        message.arrays[name] = read_data(name, entry)
    else:
        head = Head(
            read_datatype(name, entry.get("datatype")), read_shape(name, entry.get("shape"))
        )
        if size != head.nbytes:
            raise InvalidArgument(
                f"{name} has binary_data_size {brief(size)} but {head.dtype} of shape "
                f"{list(head.shape)} takes {head.nbytes}; make them agree",
                field=name,
            )
        message.pending[name] = head


def parameters_of(entry: dict[str, Any], field: str) -> dict[str, Any]:
    parameters = entry.get("parameters") or {}
    if not isinstance(parameters, dict):
        raise InvalidArgument(f"parameters is {brief(parameters)}; give a JSON object", field=field)
    return parameters
