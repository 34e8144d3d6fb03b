"""Responses: JSON, messages that carry tensors, and `.npy` files."""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from primd.engine.layout.dtypes import Array, Dims
from primd.engine.layout.memory import Memory
from primd.schemas import wire
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, OverLimit, brief
from primd.schemas.json_values import dumps
from primd.service.formats import classification, json_text, npy

_BYTES_PER_NUMBER, _NS_PER_NUMBER = 24, 50  # to write one as JSON
_BYTES_PER_CLASS, _NS_PER_CLASS = 64, 500  # to write one string of a classification
_NS_PER_RANKED = 100  # at worst, when all values tie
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
            await asyncio.sleep(0)  # `send` never waits for a client that keeps up
        await send({"type": "http.response.body", "body": last})


def json_reply(document: object, status: int = 200) -> Reply:
    return Reply(dumps(document), (), "application/json", status)


class _Encoding(NamedTuple):
    binary: bool
    classes: int = 0  # how many of its highest values stand for the output; 0 for the output itself


class Selection:
    """Which outputs a request wants and in what form, checked before anything is computed.

    `memory` and `nanoseconds` estimate what writing the reply takes.
    """

    def __init__(
        self,
        outputs: Mapping[str, Memory],
        header: dict[str, Any],
        named: Sequence[str],
        accept: str,
    ) -> None:
        listed = header.get("outputs") or []
        binary = bool((header.get("parameters") or {}).get("binary_data_output"))
        self._as_file = npy.MEDIA_TYPE in accept
        self._encodings: dict[str, _Encoding] = {}
        self._cached_entries: list[bytes] | None = None  # if all outputs are binary tensors
        for index, entry in enumerate([*listed, *named] or outputs):
            name = entry.get("name") if isinstance(entry, dict) else entry
            if not isinstance(name, str) or name not in outputs:
                message = f"there is no output {brief(name)}; {suggestion(name, outputs)}"
                raise InvalidArgument(message, field="outputs")
            own = entry.get("parameters") if isinstance(entry, dict) else None
            encoding = (
                self._read_encoding(own, binary, outputs[name], index) if own else _Encoding(binary)
            )
            if self._encodings.setdefault(name, encoding) != encoding and index < len(listed):
                message = f"{brief(name)} is asked for twice, in different forms; ask for it once"
                raise InvalidArgument(message, field="outputs")
        if self._as_file and len(self._encodings) > 1 and (listed or named):
            raise InvalidArgument("a .npy file holds one output; select just one", field="outputs")
        self.json_elements = self.memory = self.nanoseconds = self._strings = 0
        for name, encoding in self._encodings.items():
            self._add_costs(outputs[name].wire_shape, encoding)

    def check(self, max_json_elements: int) -> None:
        if self._strings > max_json_elements:
            raise OverLimit(
                f"the classification would hold {self._strings:,} strings, over the limit of "
                f"{max_json_elements:,}; ask for fewer, or raise PRIMD_MAX_JSON_ELEMENTS",
                field="outputs",
            )
        if self.json_elements > max_json_elements:
            raise OverLimit(
                f"the reply would hold {self.json_elements:,} numbers as JSON, over the limit of "
                f"{max_json_elements:,}; set parameters.binary_data_output, or accept .npy",
                field="outputs",
            )

    def reply(self, outputs: Mapping[str, Array], fields: dict[str, Any]) -> Reply:
        """A large one is written in pieces, so that a thread that calls this shares the GIL."""
        if self._as_file:
            array = outputs[next(iter(self._encodings))]
            return Reply(npy.header(array), [array], npy.MEDIA_TYPE)
        if self._cached_entries is None:
            entries, arrays = self._entries(outputs)
        else:
            entries, arrays = self._cached_entries, [outputs[name] for name in self._encodings]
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
        for name, encoding in self._encodings.items():
            if pieces:
                pieces.append(b",")
            write = _write_classes if encoding.classes else _write_tensor
            if (payload := write(pieces, name, outputs[name], encoding)) is not None:
                arrays.append(payload)
            is_cacheable = is_cacheable and encoding.binary and not encoding.classes
        if is_cacheable:
            self._cached_entries = pieces
        return pieces, arrays

    def _read_encoding(
        self, parameters: dict[str, Any], binary: bool, md: Memory, index: int
    ) -> _Encoding:
        own, classes = parameters.get("binary_data"), int(parameters.get("classification") or 0)
        if classes < 0:
            fault = f"classification is {brief(classes)}; give a count of classes"
        elif classes and self._as_file:
            fault = "a classification is strings, which no .npy reply holds; leave out Accept"
        elif classes and md.dtype.is_sent_as_bytes:
            fault = f"a classification would rank the bytes that {md.dtype} travels as; use f32"
        elif classes and (md.is_blocked or md.has_gaps):
            fault = "a classification would rank this layout's padding; give the output a plain tag"
        else:
            return _Encoding(binary if own is None else own, classes)
        raise InvalidArgument(fault, field=f"outputs.{index}.parameters.classification")

    def _add_costs(self, shape: Dims, encoding: _Encoding) -> None:
        if encoding.classes:
            strings = math.prod(classification.result_shape(shape, encoding.classes))
            self._strings += strings
            self.memory += _BYTES_PER_CLASS * strings + classification.scratch_bytes(shape)
            self.nanoseconds += _NS_PER_CLASS * strings + _NS_PER_RANKED * math.prod(shape)
        elif not (encoding.binary or self._as_file):
            count = math.prod(shape)
            self.json_elements += count
            self.memory += _BYTES_PER_NUMBER * count
            self.nanoseconds += _NS_PER_NUMBER * count


def _write_tensor(
    pieces: list[bytes], name: str, array: Array, encoding: _Encoding
) -> Array | None:
    """Adds an output's entry to the pieces of the JSON. Returns its payload, if it is binary."""
    prefix = _entry_prefix(name, wire.DATATYPE_OF[array.dtype], array.shape)
    if encoding.binary:
        pieces.append(_BINARY_ENTRY % (prefix, array.nbytes))
        return array
    _write_data(pieces, prefix, json_text.numbers(array))
    return None


def _write_classes(
    pieces: list[bytes], name: str, array: Array, encoding: _Encoding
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
