from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response

from primd.schemas.replies import Description, Page
from primd.service.http import openapi
from primd.service.http.exchange import Current
from primd.service.http.replies import description, json_reply
from primd.service.http.routes.paging import After, Limit, page

router = APIRouter(prefix="/v1/primitives", tags=["primitives"])


@router.post(
    "",
    status_code=201,
    response_model=Description,
    responses={200: {"model": Description}},
    openapi_extra=openapi.SPEC,
)
async def create_primitive(exchange: Current) -> Response:
    """Compiles a spec and stores it. 201 on a cache miss, 200 on a hit."""
    core, verbosity = exchange.core, exchange.verbosity
    problem = await core.problem(exchange, await exchange.body.json())
    exchange.kind = problem.spec.kind
    creation = await core.create(exchange, problem)
    await core.lanes.files.run(lambda: core.specs.put(problem.document))
    reply = description(problem, creation, core.report(verbosity, creation))
    return json_reply(reply, 200 if creation.hit else 201)


@router.get("", response_model=Page[dict[str, Any]])
async def list_primitives(exchange: Current, limit: Limit = 100, after: After = "") -> Response:
    """The stored primitives, each with its id, kind and spec."""
    specs = exchange.core.specs

    def summary(id: str) -> dict[str, Any]:
        document = specs.get(id)
        return {"kind": document["kind"], "spec": document}

    return json_reply(
        await exchange.core.lanes.files.run(lambda: page(specs.shelf, limit, after, summary))
    )


@router.get("/{id}", response_model=Description)
async def describe_primitive(exchange: Current, id: str) -> Response:
    """Describes a stored primitive, compiling it again if it was evicted."""
    verbosity = exchange.verbosity
    creation = await exchange.core.stored(exchange, id)
    lines = exchange.core.report(verbosity, creation)
    # These two came from its first caller's spelling.
    problem = replace(creation.primitive.problem, alternatives=(), assumed=())
    return json_reply(description(problem, creation, lines))


@router.delete("/{id}", status_code=204)
async def delete_primitive(exchange: Current, id: str) -> Response:
    """Forgets a primitive. Calls that are running finish."""
    core = exchange.core
    await core.lanes.files.run(lambda: core.specs.shelf.delete(id))
    core.engine.cache.discard(id)
    return Response(status_code=204)
