"""The Open Inference Protocol: every stored primitive is a model, with the one version 1."""

from typing import Any

from fastapi import APIRouter, Response

import primd
from primd.engine.descriptions import signature
from primd.schemas.errors import NotFound, brief
from primd.schemas.replies import Inference, ModelMetadata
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
    extensions = ["binary_tensor_data", "classification", "model_configuration"]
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


@router.get("/models/{id}", response_model=ModelMetadata)
@router.get("/models/{id}/versions/{version}", response_model=ModelMetadata)
async def model_metadata(context: Context, id: str, version: str = _VERSION) -> Response:
    """A primitive's inputs and outputs."""
    tensors = {
        side: [{key: entry[key] for key in ("name", "datatype", "shape")} for entry in entries]
        for side, entries in (await _arguments(context, id, version)).items()
    }
    return json_reply({"name": id, "versions": [_VERSION], "platform": "primd", **tensors})


@router.get("/models/{id}/ready")
@router.head("/models/{id}/ready", include_in_schema=False)
@router.get("/models/{id}/versions/{version}/ready")
@router.head("/models/{id}/versions/{version}/ready", include_in_schema=False)
async def model_ready(context: Context, id: str, version: str = _VERSION) -> dict[str, Any]:
    """Compiles the primitive, if it was evicted."""
    await _arguments(context, id, version)
    return {"name": id, "ready": True}


@router.get("/models/{id}/config")
@router.get("/models/{id}/versions/{version}/config")
async def model_config(context: Context, id: str, version: str = _VERSION) -> dict[str, Any]:
    """The same, as Triton's model configuration."""
    tensors = {
        side.removesuffix("s"): [
            {"name": x["name"], "data_type": f"TYPE_{x['datatype']}", "dims": x["shape"]}
            for x in entries
        ]
        for side, entries in (await _arguments(context, id, version)).items()
    }
    return {"name": id, "platform": "primd", "backend": "primd", "max_batch_size": 0, **tensors}


@router.post("/models/{id}/infer", response_model=Inference, openapi_extra=openapi.MESSAGE)
@router.post(
    "/models/{id}/versions/{version}/infer", response_model=Inference, openapi_extra=openapi.MESSAGE
)
async def infer(context: Context, id: str, version: str = _VERSION) -> Response:
    """Executes a stored primitive. The verbose lines are one string in `parameters.verbose`."""
    _require_version(version)
    spec = await context.state.stored(context, id)
    message = await execute.receive(context)
    message.refuse_spec()
    echoed = {"id": message.header["id"]} if isinstance(message.header.get("id"), str) else {}
    fields = {"model_name": id, "model_version": _VERSION, **echoed}
    return await execute.run(
        context,
        message,
        spec,
        lambda lines: {**fields, "parameters": {"verbose": "\n".join(lines)}},
    )


def _require_version(version: str) -> None:
    if version != _VERSION:
        raise NotFound(f"there is no version {brief(version)}; every model has just version 1")


async def _arguments(
    context: RequestContext, id: str, version: str
) -> dict[str, list[dict[str, Any]]]:
    _require_version(version)
    spec = await context.state.stored(context, id)
    await context.state.prepare(context, spec)
    return signature(spec.problem)
