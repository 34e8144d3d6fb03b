"""The OpenAPI document. Routes read their own bodies, so FastAPI must be told what those are."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from primd.schemas.models import ModelReference
from primd.schemas.ops import SPECS
from primd.schemas.replies import ErrorReply, IndexRequest, Message
from primd.schemas.wire import Json
from primd.service.formats import multipart, npy

_BINARY = {"schema": {"type": "string", "format": "binary"}}
_NULL = {"type": "null"}
_DENSE = {
    "kind": "matmul",
    "src": [16, 32],
    "weights": [32, 64],
    "post_ops": [{"kind": "binary", "alg": "add", "mask": 2}, {"kind": "eltwise", "alg": "relu"}],
}
_RELU = {"kind": "eltwise", "alg": "relu"}
_CREATED = {**_RELU, "src": [2, 2]}  # what the examples of messages fit
_SRC = {"name": "src", "datatype": "FP32", "shape": [2, 2], "data": [-1, 2, -3, 4]}
_ERRORS = {
    "400": "Unreadable.",
    "401": "No API key, or a wrong one.",
    "403": "A page on another site.",
    "404": "An unknown id or name.",
    "408": "The body stalled.",
    "409": "In use.",
    "413": "Over a limit.",
    "422": "Invalid or unsupported.",
    "503": "Busy; see Retry-After.",
    "504": "Past the time limit of a call.",
    "507": "The store is full.",
}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(required: Json, **optional: Json) -> Json:
    return {"type": "object", "required": list(required), "properties": {**required, **optional}}


def _json(schema: Json, example: object) -> Json:
    return {"application/json": {"schema": schema, "example": example}}


def _query(name: str, description: str) -> Json:
    return {"name": name, "in": "query", "description": description, "schema": {"type": "string"}}


def _flag(description: str) -> Json:
    return {"type": "boolean", "default": False, "description": description}


def _operation(content: Json, *parameters: Json) -> Json:
    return {"requestBody": {"required": True, "content": content}, "parameters": list(parameters)}


def _message(schema: Json, example: Json) -> Json:
    parts = {"type": "object", "properties": {"primitive": {"type": "string"}}}
    form = {"schema": {**parts, "additionalProperties": _BINARY["schema"]}}
    return {
        **_json(schema, example),
        "application/octet-stream": _BINARY,
        multipart.MEDIA_TYPE: form,
    }


_VERBOSE = _query(
    "verbose", "none, profile_exec, profile_create, profile (default), dispatch or all."
)
_OUTPUT = _query("output", "The outputs to return, joined by commas. Default: all.")
_LENGTH = {
    "name": "Inference-Header-Content-Length",
    "in": "header",
    "description": "The bytes of JSON before the tensors' raw bytes, in a binary message.",
    "schema": {"type": "integer", "minimum": 0},
}
_WITH_SPEC = {"allOf": [_ref("Message"), _object({"primitive": _ref("Spec")})]}
_ACTUAL = {**_SRC, "name": "actual.dst", "data": [0, 2, 0, 4]}

SPEC = _operation(_json(_ref("Spec"), _CREATED), _VERBOSE)
MESSAGE = _operation(_message(_ref("Message"), {"inputs": [_SRC]}), _VERBOSE, _OUTPUT, _LENGTH)
EXECUTE = _operation(
    _message(_WITH_SPEC, {"primitive": _RELU, "inputs": [_SRC]}), _VERBOSE, _OUTPUT, _LENGTH
)
VERIFY = _operation(_message(_WITH_SPEC, {"primitive": _RELU, "inputs": [_SRC, _ACTUAL]}), _LENGTH)
UPLOAD = _operation(
    {**_message(_ref("Message"), {"inputs": [_SRC]}), npy.MEDIA_TYPE: _BINARY}, _LENGTH
)
_FILES = {"type": "object", "properties": {"model": _BINARY["schema"]}}
MODEL = _operation(
    {
        "application/octet-stream": _BINARY,
        multipart.MEDIA_TYPE: {"schema": {**_FILES, "additionalProperties": _BINARY["schema"]}},
        **_json(_object({"primitive": _ref("Spec")}), {"primitive": _CREATED}),
    }
)
INDEX = {"requestBody": {"content": _json(_ref("IndexRequest"), {})}}
MEASUREMENT = _operation(
    _json(
        _object(
            {"primitive": _ref("Spec")},
            max_ms={"type": "number", "exclusiveMinimum": 0, "default": 300},
            by_step=_flag("For /v1/benchmark of a graph or a model: also time each step."),
        ),
        {"primitive": _DENSE, "max_ms": 100},
    )
)
EXPLAIN = _operation(
    _json(
        _object(
            {"primitive": _ref("Spec")},
            asm=_flag("Also return the generated kernels."),
            isa={"type": "string", "description": "With `asm`: the ISA to generate them for."},
            sweep_masks=_flag("Also return a spec for each broadcast strategy of a post-op."),
        ),
        {"primitive": {"problem": "--matmul 16x32:32x64"}},
    ),
    _VERBOSE,
)
_LINE = "dnnl_verbose,exec,cpu,reorder,jit,undef,src_f32::blocked:ab:f0,,,8x8,0.5"
LOG = _operation({"text/plain": {"schema": {"type": "string"}, "example": _LINE}})


def document(app: FastAPI) -> Json:
    api = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    specs: list[type[BaseModel]] = [*dict.fromkeys(SPECS.values()), ModelReference]
    bodies: list[type[BaseModel]] = [*specs, Message, IndexRequest, ErrorReply]
    _, models = models_json_schema(
        [(model, "validation") for model in bodies],
        ref_template="#/components/schemas/{model}",
    )
    components = api["components"]
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    components["schemas"] |= models["$defs"] | {
        "Spec": {
            "anyOf": [*(_ref(m.__name__) for m in specs), _object({"problem": {"type": "string"}})]
        }
    }
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    components["responses"] = {
        status: {
            "description": text,
            "content": {"application/json": {"schema": _ref("ErrorReply")}},
        }
        for status, text in _ERRORS.items()
    }
    api["security"] = [{}, {"key": []}]
    refusals = {status: {"$ref": f"#/components/responses/{status}"} for status in _ERRORS}
    for path in api["paths"].values():
        for operation in path.values():
            operation["responses"] |= refusals
            if _OUTPUT in operation.get("parameters", ()):
                others = {"application/octet-stream": _BINARY, npy.MEDIA_TYPE: _BINARY}
                operation["responses"]["200"]["content"] |= others
    return api


def for_swagger(api: Json) -> Json:
    """The document as OpenAPI 3.0. Swagger UI takes ten times as long to resolve a spec in 3.1."""
    return {**_as_3_0(api), "openapi": "3.0.3"}


def _as_3_0(node: Any) -> Any:
    if isinstance(node, list):
        return [_as_3_0(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _as_3_0(value) for key, value in node.items()}
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if _NULL in node.get("anyOf", ()):
        node["anyOf"].remove(_NULL)
        node = {**(node.pop("anyOf")[0] if len(node["anyOf"]) == 1 else {}), **node}
        node["nullable"] = True
    if "prefixItems" in node:
        node["items"] = {"anyOf": node.pop("prefixItems")}
    for bound in ("Minimum", "Maximum"):
        if f"exclusive{bound}" in node:
            node |= {bound.lower(): node[f"exclusive{bound}"], f"exclusive{bound}": True}
    return node
