from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from primd.engine.batching import checked_max_batch
from primd.engine.sequences import Key
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.names import check_name
from primd.schemas.replies import ModelDescription, Outputs, Page
from primd.service.http import openapi
from primd.service.http.context import Context, RequestContext
from primd.service.http.model_uploads import read_model
from primd.service.http.replies import json_reply
from primd.service.http.routes import execute
from primd.service.http.routes.paging import After, Limit

router = APIRouter(prefix="/v1/models", tags=["models"])
Exact = Annotated[bool, Query(description="An ONNX file's convolutions never use Winograd.")]
MaxBatch = Annotated[
    int, Query(description="Calls that wait together run as one, up to this many rows.")
]


@router.put(
    "/{name}",
    status_code=201,
    response_model=ModelDescription,
    responses={200: {"model": ModelDescription}},
    openapi_extra=openapi.MODEL,
)
async def load_model(
    context: Context, name: str, exact: Exact = False, max_batch: MaxBatch = 0
) -> Response:
    """Stores an ONNX file or a spec as a new version. 200 if it equals the latest."""
    state = context.state
    check_name(name)
    _check_query(context)
    checked_max_batch(max_batch)  # before the body is read
    upload = await read_model(context.headers, context.body, state.settings)
    upload.exact, upload.max_batch = exact, max_batch
    description, is_new = await context.compute(
        state.lanes.models, lambda: state.session.repository.add(name, upload)
    )
    return json_reply(description, 201 if is_new else 200)


@router.get("", response_model=Page[dict[str, Any]])
async def list_models(context: Context, limit: Limit = 100, after: After = "") -> Response:
    """The latest version of each model, in the order of their names."""
    state = context.state
    return json_reply(await state.lanes.files.run(lambda: state.session.list_models(limit, after)))


@router.get("/{name}", response_model=ModelDescription)
async def describe_model(context: Context, name: str) -> Response:
    """Describes the latest version."""
    return json_reply(await context.state.describe_model(name, None))


@router.get("/{name}/versions/{version}", response_model=ModelDescription)
async def describe_version(context: Context, name: str, version: str) -> Response:
    """Describes one version."""
    return json_reply(await context.state.describe_model(name, version))


@router.delete("/{name}", status_code=204)
async def delete_model(context: Context, name: str) -> Response:
    """Deletes every version, and the weights that no other model holds."""
    await context.state.delete_model(context, name, None)
    return Response(status_code=204)


@router.delete("/{name}/versions/{version}", status_code=204)
async def delete_version(context: Context, name: str, version: str) -> Response:
    """Deletes one version. Calls that are running finish."""
    await context.state.delete_model(context, name, version)
    return Response(status_code=204)


@router.post("/{name}/execute", response_model=Outputs, openapi_extra=openapi.MESSAGE)
async def execute_model(context: Context, name: str) -> Response:
    """Executes the latest version."""
    return await _execute(context, name, None)


@router.post(
    "/{name}/versions/{version}/execute", response_model=Outputs, openapi_extra=openapi.MESSAGE
)
async def execute_version(context: Context, name: str, version: str) -> Response:
    """Executes one version."""
    return await _execute(context, name, version)


@router.delete("/{name}/sequences/{sequence_id:path}", status_code=204)
async def end_model_sequence(context: Context, name: str, sequence_id: str) -> Response:
    """Ends a sequence without a call, and frees its state."""
    await context.state.end_sequence(Key(name, sequence_id))
    return Response(status_code=204)


async def _execute(context: RequestContext, name: str, version: str | None) -> Response:
    return await execute.run(context, *await execute.receive_for_model(context, name, version))


def _check_query(context: RequestContext) -> None:
    for name in context.query.keys() - {"exact", "max_batch", "verbose"}:
        message = (
            f"{brief(name)} is not a parameter here; {suggestion(name, ['exact', 'max_batch'])}"
        )
        raise InvalidArgument(message, field=name)
