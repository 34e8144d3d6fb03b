from typing import Any

from fastapi import APIRouter, Response

from primd.engine.sequences import Key
from primd.schemas.replies import Description, Page
from primd.service.http import openapi
from primd.service.http.context import Context
from primd.service.http.replies import json_reply
from primd.service.http.routes.paging import After, Limit

router = APIRouter(prefix="/v1/primitives", tags=["primitives"])


@router.post(
    "",
    status_code=201,
    response_model=Description,
    responses={200: {"model": Description}},
    openapi_extra=openapi.SPEC,
)
async def create_primitive(context: Context) -> Response:
    """Compiles a spec and stores it. 201 on a cache miss, 200 on a hit."""
    state, verbosity = context.state, context.verbosity
    spec = await state.resolve(context, await context.body.json())
    context.kind = spec.problem.spec.kind
    creation = await state.prepare(context, spec)
    await state.lanes.files.run(lambda: state.session.store_primitive(spec))
    reply = state.session.describe(spec, creation, verbosity)
    return json_reply(reply, 200 if creation.hit else 201)


@router.get("", response_model=Page[dict[str, Any]])
async def list_primitives(context: Context, limit: Limit = 100, after: After = "") -> Response:
    """The stored primitives, each with its id, kind and spec."""
    state = context.state
    return json_reply(
        await state.lanes.files.run(lambda: state.session.list_primitives(limit, after))
    )


@router.get("/{id}", response_model=Description)
async def describe_primitive(context: Context, id: str) -> Response:
    """Describes a stored primitive, compiling it again if it was evicted."""
    state, verbosity = context.state, context.verbosity
    spec = await state.stored(context, id)
    return json_reply(state.session.describe(spec, await state.prepare(context, spec), verbosity))


@router.delete("/{id}", status_code=204)
async def delete_primitive(context: Context, id: str) -> Response:
    """Forgets a primitive. Calls that are running finish."""
    state = context.state
    await state.lanes.files.run(lambda: state.session.delete_primitive(id))
    return Response(status_code=204)


@router.delete("/{id}/sequences/{sequence_id:path}", status_code=204)
async def end_sequence(context: Context, id: str, sequence_id: str) -> Response:
    """Ends a sequence without a call, and frees its state."""
    await context.state.end_sequence(Key(id, sequence_id))
    return Response(status_code=204)
