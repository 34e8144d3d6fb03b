"""The Open Inference Protocol. A stored primitive is a model too, with the one version 1."""

from typing import Any

from fastapi import APIRouter, Response

import primd
from primd.engine.descriptions import signature
from primd.engine.resolved import ResolvedSpec
from primd.schemas.base import validated
from primd.schemas.errors import NotFound, brief
from primd.schemas.names import ID
from primd.schemas.replies import IndexEntry, IndexRequest, Inference, ModelMetadata
from primd.service.http import openapi
from primd.service.http.context import Context, RequestContext
from primd.service.http.replies import json_reply
from primd.service.http.routes import execute

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
_VERSION = "1"


@router.get("")
@router.get("/", include_in_schema=False)
async def server_metadata() -> dict[str, Any]:
    """The server's name, version and extensions."""
    extensions = ["binary_tensor_data", "classification", "model_configuration", "sequence"]
    return {"name": "primd", "version": primd.__version__, "extensions": extensions}


@router.get("/health/live")
@router.head("/health/live", include_in_schema=False)
async def live() -> dict[str, bool]:
    """Whether the process answers."""
    return {"live": True}


@router.get("/health/ready")
@router.head("/health/ready", include_in_schema=False)
async def ready() -> dict[str, bool]:
    """Whether it takes work. The server listens only while its engine is warm."""
    return {"ready": True}


@router.post("/repository/index", response_model=list[IndexEntry], openapi_extra=openapi.INDEX)
async def repository_index(context: Context) -> Response:
    """Every version of every model."""
    state, request = context.state, IndexRequest()
    if await context.body.peek(1):
        request = validated(IndexRequest, await context.body.json())
    entries = await state.lanes.files.run(state.session.repository.index)
    return json_reply([x for x in entries if x["state"] == "READY" or not request.ready])


@router.get("/models/{id}", response_model=ModelMetadata)
@router.get("/models/{id}/versions/{version}", response_model=ModelMetadata)
async def model_metadata(context: Context, id: str, version: str | None = None) -> Response:
    """The inputs and outputs of a model, or of a primitive."""
    found = await _description(context, id, version)
    tensors = {
        side: [{key: entry[key] for key in ("name", "datatype", "shape")} for entry in found[side]]
        for side in ("inputs", "outputs")
    }
    versions = list(map(str, found["versions"]))
    return json_reply({"name": id, "versions": versions, "platform": "primd", **tensors})


@router.get("/models/{id}/ready")
@router.head("/models/{id}/ready", include_in_schema=False)
@router.get("/models/{id}/versions/{version}/ready")
@router.head("/models/{id}/versions/{version}/ready", include_in_schema=False)
async def model_ready(context: Context, id: str, version: str | None = None) -> dict[str, Any]:
    """Compiles it, if this server has not, or has evicted it."""
    await context.state.prepare(context, await _resolved(context, id, version))
    return {"name": id, "ready": True}


@router.get("/models/{id}/config")
@router.get("/models/{id}/versions/{version}/config")
async def model_config(context: Context, id: str, version: str | None = None) -> dict[str, Any]:
    """The metadata, as Triton's model configuration."""
    found = await _description(context, id, version)
    tensors = {
        side.removesuffix("s"): [
            {"name": x["name"], "data_type": f"TYPE_{x['datatype']}", "dims": x["shape"]}
            for x in found[side]
        ]
        for side in ("inputs", "outputs")
    }
    config = {"name": id, "platform": "primd", "backend": "primd", "max_batch_size": 0, **tensors}
    if "state" in found:
        idle = int(1e6 * context.state.settings.max_sequence_idle_seconds)
        config["sequence_batching"] = {"max_sequence_idle_microseconds": idle}
    return config


@router.post("/models/{id}/infer", response_model=Inference, openapi_extra=openapi.MESSAGE)
@router.post(
    "/models/{id}/versions/{version}/infer", response_model=Inference, openapi_extra=openapi.MESSAGE
)
async def infer(context: Context, id: str, version: str | None = None) -> Response:
    """Executes a model or a primitive. The verbose lines are one string in `parameters.verbose`."""
    if ID.fullmatch(id):
        spec, message = await _resolved(context, id, version), await execute.receive(context)
        message.refuse_spec()
    else:
        message, spec = await execute.receive_for_model(context, id, version)
    echoed = {"id": message.header["id"]} if isinstance(message.header.get("id"), str) else {}
    version = spec.model.version if spec.model else _VERSION
    fields = {"model_name": id, "model_version": version, **echoed}
    return await execute.run(
        context,
        message,
        spec,
        lambda lines: {**fields, "parameters": {"verbose": "\n".join(lines)}},
    )


async def _resolved(context: RequestContext, id: str, version: str | None) -> ResolvedSpec:
    if not ID.fullmatch(id):
        return await context.state.model(context, id, version)
    if version not in (None, _VERSION):
        raise NotFound(f"there is no version {brief(version)}; a primitive has just version 1")
    return await context.state.stored(context, id)


async def _description(context: RequestContext, id: str, version: str | None) -> dict[str, Any]:
    if not ID.fullmatch(id):
        return await context.state.describe_model(id, version)
    spec = await _resolved(context, id, version)
    await context.state.prepare(context, spec)
    return {"versions": [_VERSION], **signature(spec.problem)}
