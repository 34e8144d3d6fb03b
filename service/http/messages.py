"""Reads a request's tensors, in any of the forms that they come in.

The header is read first, so that a request can be refused before its buffers are allocated.
"""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from primd.engine.cache import Cache
from primd.engine.layout.dtypes import Array, aligned_empty
from primd.schemas.errors import InvalidArgument, OverLimit, Unreadable, Unsupported, brief
from primd.schemas.sequences import SequenceCall, sequence_call
from primd.schemas.wire import HEADER_LENGTH, Payloads, TensorType
from primd.service.formats import foreign, header, multipart, npy, npz, safetensors
from primd.service.formats.header import DeclaredType, Header
from primd.service.formats.json_text import INLINE_BYTES
from primd.service.http import files
from primd.service.http.body import Body
from primd.service.settings import Settings

# A client in a loop repeats one header, and reading it costs more than a small kernel.
_headers: Cache[tuple[Header, dict[Hashable, Any]]] = Cache(256)
_MAX_CACHED_HEADER_BYTES = 4096
_LENGTH_HEADER = "Inference-Header-Content-Length"


@dataclass
class Message:
    body: Body
    header: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    pending: dict[str, TensorType] = field(default_factory=dict)  # not yet read from the body
    stored: dict[str, str] = field(default_factory=dict)  # name -> tensor id
    declared: dict[str, DeclaredType] = field(default_factory=dict)
    selections: dict[Hashable, Any] = field(default_factory=dict)  # cached with the header
    size_advice: str = f"each binary_data_size and {_LENGTH_HEADER}"

    @property
    def types(self) -> dict[str, TensorType]:
        if not self.arrays:
            return self.pending
        read = {name: TensorType(x.dtype, x.shape) for name, x in self.arrays.items()}
        return read | self.pending

    @property
    def sequence(self) -> SequenceCall | None:
        parameters = self.header.get("parameters")
        return sequence_call(parameters) if parameters else None

    def refuse_sequence(self) -> None:
        """For a route that executes nothing."""
        if self.sequence:
            message = "this route takes no part in a sequence; leave out sequence_id"
            raise Unsupported(message, field="parameters.sequence_id")

    def refuse_spec(self) -> None:
        """For a route whose path names the primitive."""
        if self.header.get("primitive") is not None:
            raise InvalidArgument(
                'this route runs the primitive that its path names; leave out "primitive", '
                "or use /v1/execute",
                field="primitive",
            )

    async def read_tensors(self) -> dict[str, Array]:
        for name, declared in self.declared.items():
            if name in self.arrays:
                header.check_stored(name, declared, self.arrays[name])
        if not self.pending and self.body.is_read:
            return self.arrays
        # A page of these takes memory only once it is written, and by then the body has counted it.
        payloads = Payloads(self.pending.values(), aligned_empty)
        size = payloads.missing
        while payloads.missing >= 0 and not self.body.is_read:
            payloads.feed(await self.body.chunk())
        if payloads.missing:
            raise header.wrong_size(size, size - payloads.missing, self.size_advice)
        self.arrays = self.arrays | dict(zip(self.pending, payloads.arrays, strict=True))
        self.pending, self.declared = {}, {}
        return self.arrays


async def read_message(headers: dict[str, str], body: Body, settings: Settings) -> Message:
    """JSON with or without binary tensors, a form, or a `.npz` or `.safetensors` file."""
    content_type = headers.get("content-type", "")
    if content_type.lower().startswith(multipart.MEDIA_TYPE):
        parts = await files.read_parts(content_type, body, settings)
        return Message(body, *await files.read_form(parts, body, settings))
    length = headers.get(HEADER_LENGTH)
    if length is not None:
        if not (length.isascii() and length.isdecimal() and len(length) < 19):
            raise Unreadable(f"{_LENGTH_HEADER} is {brief(length)}; give a count of bytes")
        return await _from_json(body, settings, int(length))
    prefix = await body.peek(foreign.PREFIX_BYTES)
    if safetensors.starts_like(prefix):
        types = await files.read_safetensors_header(body, settings)
        return Message(body, pending=types, size_advice=safetensors.IF_WRONG_SIZE)
    if not prefix.startswith(b"{"):
        foreign.refuse("the body", prefix)  # before the limit on JSON gives a vaguer error
        if npz.starts_like(prefix):
            content = await body.read_all()
            return Message(body, arrays=await files.read_npz("the body", content, body, settings))
        if prefix.startswith(npy.MAGIC):
            raise Unreadable(
                "the body is a .npy file, which names no argument; send it as a form's part "
                "(curl -F src=@x.npy), or in a .npz file"
            )
    return await _from_json(body, settings, None)


async def read_upload(headers: dict[str, str], body: Body, settings: Settings) -> Message:
    """As `read_message`, or else a `.npy` file. A file is recognized by its first bytes."""
    prefix = await body.peek(16)
    if prefix.startswith(npy.MAGIC):
        array = await asyncio.to_thread(npy.read, "tensor", await body.read_all())
        return Message(body, arrays={"tensor": array})
    is_file = safetensors.starts_like(prefix) or npz.starts_like(prefix)
    return await read_message({} if is_file else headers, body, settings)


async def _from_json(body: Body, settings: Settings, length: int | None) -> Message:
    """`length` is that of the JSON, if tensors follow it."""
    text = b""
    try:
        if length is None:
            text = await body.read(settings.max_json_bytes + 1)
        else:
            settings.check_json_size(length)
            text = await body.read(length)
            if len(text) < length:
                raise Unreadable(
                    f"{_LENGTH_HEADER} is {length} but the body has only {len(text)} bytes; "
                    "give the length of its JSON"
                )
            if length <= _MAX_CACHED_HEADER_BYTES and (known := _headers.get(text)):
                (document, _, pending, stored, declared), selections = known
                return Message(body, document, {}, pending, stored, declared, selections)
        read = partial(
            header.read,
            max_depth=settings.max_json_depth,
            limits=settings.limits,
            what="the body" if length is None else "the header",
        )
        parsed = await body.parse(text, read)
    except (Unreadable, OverLimit):
        await _check_length(body, text, length)
        raise
    message = Message(body, *parsed)
    if len(text) > INLINE_BYTES:  # what parsing took has been given back
        body.reserve(sum([array.nbytes for array in parsed.arrays.values()]))
    elif not parsed.arrays and _may_be_repeated(text, length):
        _headers.put(text, (parsed._replace(arrays={}), message.selections))
    if parsed.pending:
        settings.check_body_size(sum([x.nbytes for x in parsed.pending.values()]))
    return message


def _may_be_repeated(text: bytes, length: int | None) -> bool:
    is_short = length is not None and length <= _MAX_CACHED_HEADER_BYTES
    return is_short and b'"sequence_step"' not in text


async def _check_length(body: Body, text: bytes, length: int | None) -> None:
    """`text` was refused. Raises a better error if the body's JSON ends somewhere else."""
    start = text[:INLINE_BYTES]
    if length is not None and len(start) < INLINE_BYTES and body.is_readable:
        start += await body.peek(INLINE_BYTES - len(start))
    actual = header.length_of_json(start)
    if actual is None or actual == length:
        return
    if length is None:
        if start[actual:].strip() and b'"binary_data_size"' in start[:actual]:
            raise Unreadable(
                f"the body has {actual} bytes of JSON and then binary tensors, but no "
                f"{_LENGTH_HEADER} header; add it, as {actual}"
            )
    elif len(text) < max(length, actual) or start[actual:length].strip():
        found = f"only {actual}" if actual < length else actual
        raise Unreadable(
            f"{_LENGTH_HEADER} is {length} but the body's JSON has {found} bytes; "
            f"set it to {actual}"
        )
