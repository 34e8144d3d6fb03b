"""Each call of the API as data, so that the blocking and the async client share all but the I/O."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx
import numpy as np
from numpy.typing import ArrayLike

from primd._arrays import as_array
from primd._errors import Error
from primd._results import Result, StoredTensor
from primd.schemas import wire
from primd.schemas.wire import Array

T = TypeVar("T")
Json = dict[str, Any]
Spec = Mapping[str, Any]
TensorLike = ArrayLike | StoredTensor
Log = os.PathLike[str] | str | bytes
Upload = Mapping[str, ArrayLike] | str | os.PathLike[str]


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    convert: Callable[[Json, list[Array]], T]
    header: bytes = b""
    arrays: Sequence[Array] = ()
    file: Path | None = None
    progress: Callable[[int], object] | None = None  # gets the bytes of `file` sent so far

    @property
    def headers(self) -> dict[str, str]:
        size = self.file.stat().st_size if self.file else sum(a.nbytes for a in self.arrays)
        binary = self.file or self.arrays
        headers = {
            "content-length": str(len(self.header) + size),
            "content-type": "application/octet-stream" if binary else "application/json",
        }
        return headers | ({wire.HEADER_LENGTH: str(len(self.header))} if self.arrays else {})

    def content(self) -> Iterator[Any]:
        if self.file is None:
            yield from wire.framed(self.header, self.arrays)
            return
        with self.file.open("rb") as stream:
            while piece := stream.read(1 << 20):
                yield piece
                if self.progress:
                    self.progress(stream.tell())


class Reply:
    """Reads a response as it arrives, straight into the arrays that the caller will get."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response
        self._header_length = int(response.headers.get(wire.HEADER_LENGTH, -1))
        self._text = bytearray()
        self._header: Json = {}
        self._payloads: wire.Payloads | None = None

    def feed(self, chunk: bytes) -> None:
        if self._payloads is not None:
            self._payloads.feed(chunk)
            return
        self._text += chunk
        if 0 <= self._header_length <= len(self._text):
            self._header = json.loads(self._text[: self._header_length])
            outputs = self._header["outputs"]
            heads = (
                wire.TensorType(wire.DATATYPES[o["datatype"]], tuple(o["shape"])) for o in outputs
            )
            self._payloads = wire.Payloads(heads)
            self._payloads.feed(memoryview(self._text)[self._header_length :])

    @property
    def code(self) -> str:
        """The server's name for its refusal. A proxy's own reply has none."""
        return str((self._document() or {}).get("code", ""))

    def finish(self, call: Call[T]) -> T:
        status = self.response.status_code
        if self._payloads is not None and not self._payloads.missing:
            return call.convert(self._header, self._payloads.arrays)
        document = self._document() if status != 204 else {}
        if document is not None and self.response.is_success:
            return call.convert(document, [])
        if document and "error" in document:
            raise Error(
                str(document["error"]), status, document.get("code", ""), document.get("field")
            )
        message = f"{self.response.url} answered {status} with {bytes(self._text[:100])!r}"
        from_proxy = status in (502, 503, 504)
        mend = (
            "check the proxy and the server behind it" if from_proxy else "is that a primd server?"
        )
        raise Error(f"{message}; {mend}", status, "bad_reply")

    def _document(self) -> Json | None:
        try:
            document = json.loads(self._text)
        except ValueError:
            return None
        return document if isinstance(document, dict) else None


def _json(document: object) -> bytes:
    def plain(value: object) -> object:
        if isinstance(value, StoredTensor):
            return value.id
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, np.dtype | type):
            return np.dtype(value).name
        raise TypeError(f"a spec cannot hold a {type(value).__name__}")

    return json.dumps(document, default=plain, separators=(",", ":")).encode()


def _document(document: Json, _: list[Array]) -> Json:
    return document


def _result(header: Json, arrays: list[Array]) -> Result:
    names = (output["name"] for output in header["outputs"])
    return Result(dict(zip(names, arrays, strict=True)), header["verbose"])


def _stored(document: Json, _: list[Array]) -> dict[str, StoredTensor]:
    entries = document["tensors"].items()
    return {name: StoredTensor(t["id"], t["datatype"], tuple(t["shape"])) for name, t in entries}


def message(
    path: str,
    convert: Callable[[Json, list[Array]], T],
    tensors: Mapping[str, TensorLike],
    **more: object,
) -> Call[T]:
    entries, arrays = [], []
    for name, tensor in tensors.items():
        if isinstance(tensor, StoredTensor):
            entries.append({"name": name, "parameters": {"tensor_id": tensor.id}})
        else:
            arrays.append(as_array(name, tensor))
            entries.append(wire.entry(name, arrays[-1]))
    header = {**more, "inputs": entries, "parameters": {"binary_data_output": True}}
    return Call("POST", path, convert, _json(header), arrays)


def plain(method: str, path: str, body: object = None) -> Call[Json]:
    return Call(method, path, _document, b"" if body is None else _json(body))


def path_of(collection: str, item: str | StoredTensor) -> str:
    return f"/v1/{collection}/{quote(item if isinstance(item, str) else item.id, safe='')}"


def execute(spec: Spec, tensors: Mapping[str, TensorLike]) -> Call[Result]:
    return message("/v1/execute", _result, tensors, primitive=spec)


def execute_stored(primitive: str, tensors: Mapping[str, TensorLike]) -> Call[Result]:
    return message(f"{path_of('primitives', primitive)}/execute", _result, tensors)


def upload(tensors: Upload) -> Call[dict[str, StoredTensor]]:
    if isinstance(tensors, Mapping):
        return message("/v1/tensors", _stored, tensors)
    return Call("POST", "/v1/tensors", _stored, file=Path(tensors))


def unstored(spec: Spec, constants: Mapping[str, TensorLike]) -> dict[str, ArrayLike]:
    """The constants that are still arrays, whether given beside the spec or in it."""
    every = {**spec.get("constants", {}), **constants}
    return {name: x for name, x in every.items() if not isinstance(x, StoredTensor | str)}


def bound(spec: Spec, *constants: Mapping[str, TensorLike]) -> Spec:
    every = {
        name: x for some in (spec.get("constants", {}), *constants) for name, x in some.items()
    }
    return {**spec, "constants": every} if every else spec


def verify(
    spec: Spec, inputs: Mapping[str, TensorLike], actual: Mapping[str, TensorLike]
) -> Call[Json]:
    results = {f"actual.{name}": x for name, x in actual.items()}
    return message("/v1/verify", _document, {**inputs, **results}, primitive=spec)


def analyze_log(log: Log, progress: Callable[[int], object] | None) -> Call[Json]:
    if isinstance(log, os.PathLike):
        return Call("POST", "/v1/logs/analyze", _document, file=Path(log), progress=progress)
    return Call(
        "POST",
        "/v1/logs/analyze",
        _document,
        log if isinstance(log, bytes) else log.encode(errors="replace"),
    )
