"""The Open Inference Protocol over HTTP."""

from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from primd.schemas.base import validated
from primd.schemas.errors import NotFound
from primd.schemas.names import ID
from primd.schemas.replies import IndexEntry, IndexRequest, Inference, ModelMetadata
from primd.service import inference
from primd.service.http import openapi
from primd.service.http.context import Context
from primd.service.http.replies import json_reply
from primd.service.http.routes import execute

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


@router.get("")
@router.get("/", include_in_schema=False)
async def server_metadata() -> dict[str, Any]:
    """The server's name, version and extensions."""
    return inference.server_metadata()


@router.get("/health/live")
@router.head("/health/live", include_in_schema=False)
async def live() -> dict[str, bool]:
    """Whether the process answers."""
    return {"live": True}


@router.get("/health/ready")
@router.head("/health/ready", include_in_schema=False)
async def ready(context: Context) -> dict[str, bool]:
    """Whether it takes work. The server listens only once its engine and its models are warm."""
    context.state.served.check_ready()
    return {"ready": True}


@router.post("/repository/index", response_model=list[IndexEntry], openapi_extra=openapi.INDEX)
async def repository_index(context: Context) -> Response:
    """Every version of every model."""
    state, request = context.state, IndexRequest()
    if await context.body.peek(1):
        request = validated(IndexRequest, await context.body.json())
    return json_reply(await inference.index(state, only_ready=request.ready))


@router.get("/models/stats")
async def all_statistics(context: Context) -> dict[str, Any]:
    """Counts and times of every model. If one is named "stats", this is its metadata instead."""
    with suppress(NotFound):
        return await inference.model_metadata(context, "stats", None)
    return await inference.statistics(context.state, None, None)


@router.get("/models/{id}/stats")
@router.get("/models/{id}/versions/{version}/stats")
async def statistics(context: Context, id: str, version: str | None = None) -> dict[str, Any]:
    """Counts and times since the server started, as Triton's statistics extension has them."""
    return await inference.statistics(context.state, id, version)


@router.get("/models/{id}", response_model=ModelMetadata)
@router.get("/models/{id}/versions/{version}", response_model=ModelMetadata)
async def model_metadata(context: Context, id: str, version: str | None = None) -> Response:
    """The inputs and outputs of a model, or of a primitive."""
    return json_reply(await inference.model_metadata(context, id, version))


@router.get("/models/{id}/ready")
@router.head("/models/{id}/ready", include_in_schema=False)
@router.get("/models/{id}/versions/{version}/ready")
@router.head("/models/{id}/versions/{version}/ready", include_in_schema=False)
async def model_ready(context: Context, id: str, version: str | None = None) -> dict[str, Any]:
    """Compiles it, if this server has not, or has evicted it."""
    await inference.make_ready(context, id, version)
    return {"name": id, "ready": True}


@router.get("/models/{id}/config")
@router.get("/models/{id}/versions/{version}/config")
async def model_config(context: Context, id: str, version: str | None = None) -> dict[str, Any]:
    """The metadata, as Triton's model configuration."""
    return await inference.model_config(context, id, version)


@router.post("/models/{id}/infer", response_model=Inference, openapi_extra=openapi.MESSAGE)
@router.post(
    "/models/{id}/versions/{version}/infer", response_model=Inference, openapi_extra=openapi.MESSAGE
)
async def infer(context: Context, id: str, version: str | None = None) -> Response:
    """Executes a model or a primitive. The verbose lines are one string in `parameters.verbose`."""
    if ID.fullmatch(id):
        spec = await inference.resolved(context, id, version)
        message = await execute.receive(context)
        message.refuse_spec()
    else:
        message, spec = await execute.receive_for_model(context, id, version)
    fields = partial(inference.reply_fields, id, spec, message.header.get("id"))
    return await execute.run(context, message, spec, fields)
