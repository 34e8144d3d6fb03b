from collections.abc import Callable

from fastapi import APIRouter, Response

from primd.engine import jobs
from primd.engine.resolved import ResolvedSpec
from primd.schemas.replies import Benchmark, Comparison, Measurement
from primd.service.http import openapi
from primd.service.http.context import Context, RequestContext
from primd.service.http.replies import json_reply

router = APIRouter(prefix="/v1", tags=["measurement"])


@router.post("/benchmark", response_model=Benchmark, openapi_extra=openapi.MEASUREMENT)
async def benchmark(context: Context) -> Response:
    """Times a spec on generated data, with its weights packed as if they were bound."""
    return await _measure(context, context.state.session.benchmark)


@router.post("/compare", response_model=Comparison, openapi_extra=openapi.MEASUREMENT)
async def compare(context: Context) -> Response:
    """Times a spec fused, and as the chain of separate primitives that it replaces."""
    return await _measure(context, context.state.session.compare)


async def _measure(
    context: RequestContext, start: Callable[[ResolvedSpec, Measurement], jobs.Benchmark]
) -> Response:
    state, lanes = context.state, context.state.lanes
    request = state.session.read_measurement(await context.body.json())
    spec = await state.resolve(context, request.primitive)
    context.kind = spec.problem.spec.kind
    job = start(spec, request)
    context.reserve(job.input_bytes)
    trial = await context.compute(lanes.long, job.generate)
    primitives = await context.compute(lanes.compile, lambda: job.compile(trial))
    context.reserve(sum(primitive.memory for primitive in primitives))
    return await context.compute(lanes.long, lambda: json_reply(job.run(trial, primitives)))
