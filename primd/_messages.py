"""A call as an HTTP request, and an HTTP response as its reply."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from primd._calls import Call, Operation, Reply, to_json
from primd._errors import Error
from primd._results import StoredTensor
from primd.schemas import wire
from primd.schemas.wire import Array, Json

_ROUTES = {
    "execute": ("POST", "/v1/execute"),
    "execute_stored": ("POST", "/v1/primitives/{}/execute"),
    "create": ("POST", "/v1/primitives"),
    "describe": ("GET", "/v1/primitives/{}"),
    "delete": ("DELETE", "/v1/primitives/{}"),
    "upload": ("POST", "/v1/tensors"),
    "delete_tensor": ("DELETE", "/v1/tensors/{}"),
    "benchmark": ("POST", "/v1/benchmark"),
    "compare": ("POST", "/v1/compare"),
    "verify": ("POST", "/v1/verify"),
    "explain": ("POST", "/v1/explain"),
    "analyze_log": ("POST", "/v1/logs/analyze"),
    "info": ("GET", "/v1/info"),
    "load_model": ("PUT", "/v1/models/{}"),
    "describe_model": ("GET", "/v1/models/{}"),
    "list_models": ("GET", "/v1/models"),
    "delete_model": ("DELETE", "/v1/models/{}"),
    "execute_model": ("POST", "/v1/models/{}/execute"),
    "end_sequence": ("DELETE", "/v1/primitives/{}/sequences/"),
    "end_model_sequence": ("DELETE", "/v1/models/{}/sequences/"),
}
_WITH_TENSORS = {"execute", "execute_stored", "execute_model", "load_model", "upload", "verify"}
_HEADER_LENGTH = wire.HEADER_LENGTH.encode()


def route(operation: Operation, id: str = "", version: str | None = None) -> tuple[str, str]:
    """The method and the path."""
    method, path = _ROUTES[operation]
    pieces = (id,) if version is None else (id, "versions", version)
    return method, path.format("/".join(quote(piece, safe="") for piece in pieces))


class RequestBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    """It can be sent again, and copies no large array."""

    def __init__(self, call: Call) -> None:
        self._call, self._text = call, call.text
        self._arrays: list[Array] = []
        if call.operation in _WITH_TENSORS and not call.file:
            self._text = self._message_header()
        self._files: list[bytes | Path] = [call.file] if call.file else []
        content_type = (
            "application/octet-stream" if call.file or self._arrays else "application/json"
        )
        if call.file and call.operation == "load_model":
            from primd._model_files import as_body  # late, as `onnx` is slow to load

            content_type, self._files = as_body(call.file)
        size = sum([x.nbytes for x in self._arrays])
        for piece in self._files:
            size += piece.stat().st_size if isinstance(piece, Path) else len(piece)
        self.headers = [
            (b"content-length", b"%d" % (len(self._text) + size)),
            (b"content-type", content_type.encode()),
        ]
        if self._arrays:
            self.headers.append((_HEADER_LENGTH, b"%d" % len(self._text)))

    def _message_header(self) -> bytes:
        entries = []
        for name, tensor in self._call.tensors.items():
            if isinstance(tensor, StoredTensor):
                entries.append({"name": name, "parameters": {"tensor_id": tensor.id}})
            else:
                self._arrays.append(tensor)
                entries.append(wire.entry(name, tensor))
        spec = b'"primitive":%b,' % self._call.text if self._call.text else b""
        parameters = b'"parameters":{"binary_data_output":true},'
        if sequence := self._call.sequence:
            parameters = b'"parameters":%b,' % to_json(
                {"binary_data_output": True, **sequence.parameters()}
            )
        elif self._call.operation == "load_model":
            parameters = b""
        # The parameters come first, where a balancer finds them in the part that it has buffered.
        return b'{%b%b"inputs":%b}' % (parameters, spec, to_json(entries))

    def __iter__(self) -> Iterator[Any]:
        if not self._files:
            yield from wire.framed(self._text, self._arrays)
        sent = 0
        for file in self._files:
            if not isinstance(file, Path):
                yield file
                continue
            with file.open("rb") as stream:
                while piece := stream.read(1 << 20):
                    yield piece
                    sent += len(piece)
                    if self._call.progress:
                        self._call.progress(sent)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self:
            yield piece


class ResponseReader:
    """Reads a response as it arrives, straight into the arrays that the caller will get."""

    def __init__(self, url: httpx.URL) -> None:
        self._url, self.status, self.retry_after, self._header_length = url, 0, b"", -1
        self.cookies: list[bytes] = []  # that no httpx client has seen
        self._text = bytearray()
        self._header: Json = {}
        self._payloads: wire.Payloads | None = None

    def start(self, status: int, headers: Mapping[bytes, bytes]) -> None:
        """The names of `headers` are in lower case."""
        self.status, self.retry_after = status, headers.get(b"retry-after", b"")
        self._header_length = int(headers.get(_HEADER_LENGTH, -1))

    def feed(self, chunk: bytes) -> None:
        if self._payloads is not None:
            self._payloads.feed(chunk)
            return
        view = memoryview(chunk)
        missing = len(view) if self._header_length < 0 else self._header_length - len(self._text)
        self._text += view[:missing]
        if len(self._text) == self._header_length:
            self._header = json.loads(self._text.decode())
            self._payloads = wire.Payloads(
                wire.TensorType(wire.DATATYPES[output["datatype"]], tuple(output["shape"]))
                for output in self._header["outputs"]
            )
            self._payloads.feed(view[missing:])

    @property
    def code(self) -> str:
        """The server's name for its refusal. A proxy's own reply has none."""
        return str((self._document() or {}).get("code", ""))

    def reply(self) -> Reply:
        status = self.status
        if self._payloads is not None and not self._payloads.missing:
            names = [output["name"] for output in self._header["outputs"]]
            return self._header, dict(zip(names, self._payloads.arrays, strict=True))
        document = self._document() if status != 204 else {}
        if document is not None and 200 <= status < 300:
            return document, {}
        if document and "error" in document:
            raise Error(
                str(document["error"]), status, document.get("code", ""), document.get("field")
            )
        message = f"{self._url} answered {status} with {bytes(self._text[:100])!r}"
        from_proxy = status in (502, 503, 504)
        advice = (
            "check the proxy and the server behind it" if from_proxy else "is that a primd server?"
        )
        raise Error(f"{message}; {advice}", status, "bad_reply")

    def _document(self) -> Json | None:
        try:
            document = json.loads(self._text)
        except ValueError:
            return None
        return document if isinstance(document, dict) else None
