"""Responses: JSON, messages that carry tensors, and `.npy` files."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from primd.engine.layout.dtypes import Array, Dims
from primd.schemas import wire
from primd.schemas.json_values import dumps
from primd.service.formats import classification, json_text, npy
from primd.service.formats.selection import Encoding, Selection

_BINARY_ENTRY = b'%b,"parameters":{"binary_data_size":%d}}'


class Reply(Response):
    """Some bytes and then whole arrays, which are sent in slices and never copied."""

    def __init__(
        self, header: bytes, arrays: Sequence[Array], media_type: str, status_code: int = 200
    ) -> None:
        self._header, self._arrays = header, arrays
        self.status_code, self.background = status_code, None
        length = len(header) + sum([array.nbytes for array in arrays])
        self.raw_headers = [
            (b"content-length", b"%d" % length),
            (b"content-type", media_type.encode()),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        *pieces, last = wire.framed(self._header, self._arrays) if self._arrays else (self._header,)
        for piece in pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            if piece is not self._header:  # which goes out with the next piece
                await asyncio.sleep(0)  # `send` never waits for a client that keeps up
        await send({"type": "http.response.body", "body": last})


def json_reply(document: object, status: int = 200) -> Reply:
    return Reply(dumps(document), (), "application/json", status)


class ReplyWriter(Selection):
    _cached_entries: list[bytes] | None = None  # if all outputs are binary tensors

    def reply(self, outputs: Mapping[str, Array], fields: dict[str, Any]) -> Reply:
        """A large one is written in pieces, so that a thread that calls this shares the GIL."""
        if self.as_file:
            array = outputs[next(iter(self.encodings))]
            return Reply(npy.header(array), [array], npy.MEDIA_TYPE)
        if self._cached_entries is None:
            entries, arrays = self._entries(outputs)
        else:
            entries, arrays = self._cached_entries, [outputs[name] for name in self.encodings]
        prefix = dumps({**fields, "outputs": []}).removesuffix(b"]}")
        header = b"".join([prefix, *entries, b"]}"])
        if not arrays:
            return Reply(header, (), "application/json")
        reply = Reply(header, arrays, "application/octet-stream")
        reply.raw_headers.append((wire.HEADER_LENGTH.encode(), b"%d" % len(header)))
        return reply

    def _entries(self, outputs: Mapping[str, Array]) -> tuple[list[bytes], list[Array]]:
        """The outputs' entries as pieces of JSON, and the payloads that follow the JSON."""
        pieces: list[bytes] = []
        arrays, is_cacheable = [], True
        for name, encoding in self.encodings.items():
            if pieces:
                pieces.append(b",")
            write = _write_classes if encoding.classes else _write_tensor
            if (payload := write(pieces, name, outputs[name], encoding)) is not None:
                arrays.append(payload)
            is_cacheable = is_cacheable and encoding.binary and not encoding.classes
        if is_cacheable:
            self._cached_entries = pieces
        return pieces, arrays


def _write_tensor(pieces: list[bytes], name: str, array: Array, encoding: Encoding) -> Array | None:
    """Adds an output's entry to the pieces of the JSON. Returns its payload, if it is binary."""
    prefix = _entry_prefix(name, wire.DATATYPE_OF[array.dtype], array.shape)
    if encoding.binary:
        pieces.append(_BINARY_ENTRY % (prefix, array.nbytes))
        return array
    _write_data(pieces, prefix, json_text.numbers(array))
    return None


def _write_classes(
    pieces: list[bytes], name: str, array: Array, encoding: Encoding
) -> Array | None:
    prefix = _entry_prefix(
        name, "BYTES", classification.result_shape(array.shape, encoding.classes)
    )
    strings = classification.strings(array, encoding.classes)
    if encoding.binary:
        payload = b"".join(map(classification.as_binary, strings))
        pieces.append(_BINARY_ENTRY % (prefix, len(payload)))
        return np.frombuffer(payload, np.uint8)
    _write_data(pieces, prefix, map(classification.as_json, strings))
    return None


def _write_data(pieces: list[bytes], prefix: bytes, runs: Iterable[bytes]) -> None:
    pieces.append(b'%b,"data":[' % prefix)
    for index, run in enumerate(runs):
        pieces += (b",", run) if index else (run,)
    pieces.append(b"]}")


def _entry_prefix(name: str, datatype: str, shape: Dims) -> bytes:
    """An entry as JSON, short of its closing brace."""
    return dumps({"name": name, "datatype": datatype, "shape": shape})[:-1]
