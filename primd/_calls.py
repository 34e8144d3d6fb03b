"""A call as data, and the transports that carry one: over HTTP, or to an engine in this process."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Protocol

import numpy as np
import orjson
from numpy.typing import ArrayLike

from primd._arrays import as_array, check_against_spec, is_tensor, is_torch_dtype
from primd._errors import from_refusal
from primd._results import StoredTensor
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.sequences import SequenceCall
from primd.schemas.wire import ACTUAL, Array, Json

Spec = Mapping[str, Any]
TensorLike = ArrayLike | StoredTensor
Tensors = Mapping[str, TensorLike]
Log = os.PathLike[str] | str | bytes
Upload = Mapping[str, ArrayLike] | str | os.PathLike[str]
Progress = Callable[[int], object]
Query = tuple[tuple[str, str], ...]
NO_TENSORS: Mapping[str, Any] = MappingProxyType({})

Operation = Literal[
    "execute",
    "execute_stored",
    "create",
    "describe",
    "delete",
    "upload",
    "delete_tensor",
    "benchmark",
    "compare",
    "verify",
    "explain",
    "analyze_log",
    "info",
    "load_model",
    "describe_model",
    "list_models",
    "delete_model",
    "execute_model",
    "end_sequence",
    "end_model_sequence",
]


@dataclass(slots=True)
class Call:
    operation: Operation
    id: str = ""  # of the stored primitive or tensor that it is about, or a model's name
    text: bytes = b""  # JSON: a spec, or a document that holds one. Or a log
    tensors: Mapping[str, Array | StoredTensor] = field(default_factory=dict)
    file: Path | None = None  # in place of `text` or `tensors`
    progress: Progress | None = None  # gets the bytes of `file` read so far
    version: str | None = None  # of the model
    query: Query = ()
    sequence: SequenceCall | None = None


Reply = tuple[Json, dict[str, Array]]  # the document, and an execution's outputs


@dataclass(frozen=True)
class Options:
    """The arguments of a client."""

    url: str | None
    in_process: bool
    api_key: str | None
    timeout: float | None
    retries: int | None
    verbose: str


class Transport(Protocol):
    def handle(self, call: Call) -> Reply:
        """Raises `Error` for a refusal. The reply is the caller's to change."""

    def close(self) -> None: ...


class AsyncTransport(Protocol):
    async def handle(self, call: Call) -> Reply: ...

    async def aclose(self) -> None: ...


def to_json(document: object) -> bytes:
    try:
        text = orjson.dumps(document, _json_value, orjson.OPT_PASSTHROUGH_DATACLASS)
        if b"null" not in text:  # orjson writes that for a NaN too
            return text
    except orjson.JSONEncodeError:
        pass
    return json.dumps(document, default=_json_value, separators=(",", ":")).encode()


def _json_value(value: Any) -> object:
    if isinstance(value, StoredTensor):
        return value.id
    if isinstance(value, np.generic) or is_tensor(value):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    if is_torch_dtype(value):
        return str(value).removeprefix("torch.")
    raise TypeError(f"a spec cannot hold a {type(value).__name__}")


def _as_arrays(tensors: Tensors) -> dict[str, Array | StoredTensor]:
    arrays: dict[str, Array | StoredTensor] = {}
    for name, x in tensors.items():
        if not isinstance(name, str):
            message = f"a tensor is named {brief(name)}; name each with a string"
            raise from_refusal(InvalidArgument(message, field=f"inputs.{len(arrays)}"))
        arrays[name] = x if isinstance(x, StoredTensor) else as_array(name, x)
    return arrays


def execute(spec: Spec, inputs: Tensors) -> Call:
    check_against_spec(spec, inputs)
    return Call("execute", "", to_json(spec), _as_arrays(inputs))


def execute_stored(id: str, inputs: Tensors) -> Call:
    return Call("execute_stored", id, b"", _as_arrays(inputs))


def create(spec: Spec) -> Call:
    return Call("create", text=to_json(spec))


def about_spec(operation: Operation, spec: Spec, **options: object) -> Call:
    given = {name: x for name, x in options.items() if x is not None and x is not False}
    return Call(operation, text=to_json({"primitive": spec, **given}))


def _flag(name: str, is_set: bool) -> Query:
    return ((name, "true"),) if is_set else ()


def upload(tensors: Upload, keep_dtypes: bool) -> Call:
    query = _flag("keep_dtypes", keep_dtypes)
    if isinstance(tensors, Mapping):
        return Call("upload", tensors=_as_arrays(tensors), query=query)
    return Call("upload", file=Path(tensors), query=query)


def load_options(exact: bool, max_batch: int | None) -> Query:
    return _flag("exact", exact) + (() if max_batch is None else (("max_batch", str(max_batch)),))


def load_onnx(name: str, path: Path, options: Query, progress: Progress | None) -> Call:
    return Call("load_model", name, file=path, progress=progress, query=options)


def load_spec(name: str, spec: Spec, constants: Tensors, options: Query) -> Call:
    return Call("load_model", name, to_json(spec), _as_arrays(constants), query=options)


def about_model(operation: Operation, name: str, version: int | None) -> Call:
    return Call(operation, name, version=None if version is None else str(version))


def list_models(after: str) -> Call:
    return Call("list_models", query=(("after", after),))


def execute_model(name: str, version: str | None, inputs: Tensors) -> Call:
    return Call("execute_model", name, b"", _as_arrays(inputs), version=version)


def delete_tensor(tensor: StoredTensor | str) -> Call:
    return Call("delete_tensor", tensor if isinstance(tensor, str) else tensor.id)


def verify(spec: Spec, inputs: Tensors, actual: Tensors) -> Call:
    check_against_spec(spec, inputs)
    results = {ACTUAL + name: x for name, x in actual.items()}
    return Call("verify", "", to_json(spec), _as_arrays({**inputs, **results}))


def analyze_log(log: Log, progress: Progress | None) -> Call:
    if isinstance(log, os.PathLike):
        return Call("analyze_log", file=Path(log), progress=progress)
    text = log if isinstance(log, bytes) else log.encode(errors="replace")
    return Call("analyze_log", text=text)


def by_name(inputs: Tensors, more: Tensors) -> Tensors:
    if inputs is NO_TENSORS or inputs is None:
        return more
    if not hasattr(inputs, "keys"):  # which is all that `**` asks
        found = type(inputs).__name__
        raise TypeError(f"an input of type {found} has no name; pass it as in `src=x`")
    return {**inputs, **more}
