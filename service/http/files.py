"""Reads the forms and files in a body, within the limits and without holding up the event loop."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from primd.engine.layout.dtypes import Array
from primd.schemas.errors import brief
from primd.schemas.wire import TensorType
from primd.service.formats import fields, multipart, npy, npz, safetensors
from primd.service.formats.json_text import INLINE_BYTES
from primd.service.http.body import Body
from primd.service.settings import Settings

T = TypeVar("T")
_FORM_STEP = 1 << 15  # the form's parser takes some content a byte at a time, in Python


async def read_parts(content_type: str, body: Body, settings: Settings) -> list[multipart.Part]:
    form = multipart.Form(content_type, settings.max_arguments + 1)
    while chunk := await body.chunk():
        for start in range(0, len(chunk), _FORM_STEP):
            if start:
                await asyncio.sleep(0)
            form.feed(chunk[start : start + _FORM_STEP])
    return form.finish()


async def read_form(
    parts: list[multipart.Part], body: Body, settings: Settings
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The message's header, which holds just the spec, and its arrays."""
    header: dict[str, Any] = {}
    arrays: dict[str, Array] = {}
    for name, content in multipart.by_name(parts).items():
        if name == "primitive":
            settings.check_json_size(len(content))
            header[name] = await body.document(bytes(content), "the primitive part")
            continue
        if npz.starts_like(content):
            found = npz.named(name, await read_npz(brief(name), content, body, settings, name))
        else:
            found = {name: await _in_thread_if_large(body, partial(npy.read, name, content))}
        if repeated := found.keys() & arrays.keys():
            raise fields.sent_twice(min(repeated))
        arrays |= found
        settings.limits.check("max_arguments", len(arrays), "tensors")
    return header, arrays


async def read_npz(
    what: str, content: memoryview, body: Body, settings: Settings, field: str | None = None
) -> dict[str, Array]:
    archive = await _in_thread_if_large(body, partial(npz.Archive, what, content, field))
    settings.limits.check("max_arguments", len(archive), "tensors")
    body.reserve_archive(len(content), archive.nbytes)
    return await _in_thread_if_large(body, archive.read)


async def read_safetensors_header(body: Body, settings: Settings) -> dict[str, TensorType]:
    length = safetensors.header_length(await body.read(safetensors.LENGTH_BYTES))
    settings.check_json_size(length)
    text = await body.read(length)
    safetensors.check_header_length(text, length)
    types = await body.parse(text, partial(safetensors.read_header, limits=settings.limits))
    settings.check_body_size(sum(x.nbytes for x in types.values()))
    return types


async def _in_thread_if_large(body: Body, work: Callable[[], T]) -> T:
    """For work that lets go of the GIL: NumPy's copies, zlib, and plain Python."""
    return await asyncio.to_thread(work) if body.unpacked_size > INLINE_BYTES else work()
