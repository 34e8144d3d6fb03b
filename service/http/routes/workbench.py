from functools import partial

from fastapi import APIRouter, Response

from primd.engine.workbench.logs import LogAnalysis
from primd.schemas.base import validated
from primd.schemas.replies import ExplainRequest, Explanation, LogReport
from primd.service.http import openapi
from primd.service.http.context import Context
from primd.service.http.replies import json_reply

router = APIRouter(prefix="/v1", tags=["workbench"])


@router.post("/explain", response_model=Explanation, openapi_extra=openapi.EXPLAIN)
async def explain_primitive(context: Context) -> Response:
    """Describes a spec and how it would run. It caches the primitive, and stores nothing."""
    state, verbosity = context.state, context.verbosity
    request = validated(ExplainRequest, await context.body.json())
    spec = await state.resolve(context, request.primitive)
    if request.isa is None:
        creation = await state.prepare(context, spec)
    else:
        prepare = partial(state.session.prepare_for, spec, request.isa)
        creation = await context.compute(state.lanes.compile, prepare)
    context.kind = spec.problem.spec.kind
    reply = state.session.explain(spec, creation, verbosity, request)
    if request.asm:
        reply["asm"] = await context.compute(
            state.lanes.compile, partial(state.session.assembly, creation, request.isa)
        )
    return json_reply(reply)


@router.post("/logs/analyze", response_model=LogReport, openapi_extra=openapi.LOG)
async def analyze_log(context: Context) -> Response:
    """Adds up the executions of a oneDNN verbose log by problem, costliest first."""
    analysis, lane = LogAnalysis(), context.state.lanes.logs
    while chunk := await context.body.read(1 << 18):
        await context.compute(lane, partial(analysis.feed, chunk))
    return await context.compute(lane, lambda: json_reply(analysis.report()))
