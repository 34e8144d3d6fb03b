from functools import partial

from fastapi import APIRouter, Response

from primd.engine.catalog import operations
from primd.engine.workbench import explain
from primd.engine.workbench.logs import LogAnalysis
from primd.schemas.base import validated
from primd.schemas.replies import ExplainRequest, Explanation, LogReport
from primd.service.http import openapi
from primd.service.http.exchange import Current
from primd.service.http.replies import description, json_reply

router = APIRouter(prefix="/v1", tags=["workbench"])


@router.post("/explain", response_model=Explanation, openapi_extra=openapi.EXPLAIN)
async def explain_primitive(exchange: Current) -> Response:
    """Describes a spec and how it would run. It caches the primitive, and stores nothing."""
    core, verbosity = exchange.core, exchange.verbosity
    request = validated(ExplainRequest, await exchange.body.json())
    problem = await core.problem(exchange, request.primitive)
    creation = await core.create(exchange, problem)
    primitive, exchange.kind = creation.primitive, problem.spec.kind
    reply = description(problem, creation, core.report(verbosity, creation)) | {
        "dispatch": explain.decisions(primitive),
        "flops": operations(problem),
        "bytes": explain.bytes_touched(primitive),
        "scratch_bytes": primitive.program.scratch_bytes,
    }
    if request.asm:
        reply["asm"] = await exchange.compute(
            core.lanes.compile, partial(explain.listings, primitive)
        )
    return json_reply(reply)


@router.post("/logs/analyze", response_model=LogReport, openapi_extra=openapi.LOG)
async def analyze_log(exchange: Current) -> Response:
    """Adds up the executions of a oneDNN verbose log by problem, costliest first."""
    analysis, lane = LogAnalysis(), exchange.core.lanes.logs
    while chunk := await exchange.body.read(1 << 18):
        await exchange.compute(lane, partial(analysis.feed, chunk))
    return await exchange.compute(lane, lambda: json_reply(analysis.report()))
