"""Reads the body of `PUT /v1/models/{name}`: an ONNX file, a form, or a message with a spec."""

import re
from functools import partial

from primd.engine.repository import OnnxUpload, SpecUpload
from primd.schemas.errors import InvalidArgument
from primd.schemas.wire import HEADER_LENGTH
from primd.service.formats import external_data, foreign, multipart
from primd.service.http import files
from primd.service.http.body import Body
from primd.service.http.messages import Message, read_message
from primd.service.settings import Settings

_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{")


async def read_model(
    headers: dict[str, str], body: Body, settings: Settings
) -> OnnxUpload | SpecUpload:
    content_type = headers.get("content-type", "")
    if content_type.lower().startswith(multipart.MEDIA_TYPE):
        parts = await files.read_parts(content_type, body, settings)
        if any(part.name == "primitive" for part in parts):
            return await _spec(Message(body, *await files.read_form(parts, body, settings)))
        return _from_form(parts)
    prefix = await body.peek(foreign.PREFIX_BYTES)
    if HEADER_LENGTH in headers or _JSON_OBJECT.match(prefix):
        message = await read_message(headers, body, settings)
        message.refuse_sequence()
        return await _spec(message)
    foreign.refuse_as_model("the body", prefix)
    return OnnxUpload(await body.read_all())


def _from_form(parts: list[multipart.Part]) -> OnnxUpload:
    named = multipart.by_name([part for part in parts if part.name == "model"])
    if not named:
        message = 'the form has no part named "model"; send the file as in curl -F model=@FILE.onnx'
        raise InvalidArgument(message, field="model")
    foreign.refuse_as_model("the model part", named["model"])
    others = [part for part in parts if part.name != "model"]
    return OnnxUpload(named["model"], partial(external_data.from_parts, others))


async def _spec(message: Message) -> SpecUpload:
    """The message's tensors are constants, which the model will own."""
    if message.header.get("primitive") is None:
        hint = 'send an .onnx file, or {"primitive": spec}'
        raise InvalidArgument(f'the JSON has no "primitive"; {hint}', field="primitive")
    for field in ("outputs", "parameters"):
        if message.header.get(field):
            raise InvalidArgument(f"{field} belong to a call; leave them out", field=field)
    if message.stored:
        name = next(iter(message.stored))
        raise InvalidArgument(f"name the stored tensor {name} in the spec's constants", field=name)
    return SpecUpload(message.header["primitive"], await message.read_tensors())
