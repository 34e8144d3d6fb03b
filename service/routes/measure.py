from dataclasses import asdict

from fastapi import APIRouter, Response

from engine.measure import Trial
from schemas.base import validated
from schemas.errors import OverLimit
from schemas.replies import Comparison, Measurement, Timing
from service.exchange import Current, Exchange
from service.formats.json_text import number
from service.replies import json_reply

router = APIRouter(prefix="/v1", tags=["measurement"])


@router.post("/benchmark", response_model=Timing)
async def benchmark(exchange: Current) -> Response:
    """Times a spec on generated data, with its weights packed as if they were bound."""
    lanes = exchange.core.lanes
    trial, max_ms = await _trial(exchange)
    primitive = await lanes.compile.run(trial.fused)
    return json_reply(asdict(await lanes.long.run(lambda: trial.benchmark(primitive, max_ms))))


@router.post("/compare", response_model=Comparison)
async def compare(exchange: Current) -> Response:
    """Times a spec fused, and as the chain of separate primitives that it replaces."""
    lanes = exchange.core.lanes
    trial, max_ms = await _trial(exchange)
    fused, chained = await lanes.compile.run(lambda: (trial.fused(), trial.chained()))
    result = await lanes.long.run(lambda: trial.compare(fused, chained, max_ms))
    return json_reply(asdict(result) | {"max_abs_diff": number(result.max_abs_diff)})


async def _trial(exchange: Exchange) -> tuple[Trial, float]:
    core, request = exchange.core, validated(Measurement, await exchange.body.json())
    if request.max_ms > core.settings.max_benchmark_ms:
        raise OverLimit(
            f"max_ms is {request.max_ms:g}, over the limit of {core.settings.max_benchmark_ms:g}; "
            "ask for less, or raise PRIMD_MAX_BENCHMARK_MS",
            field="max_ms",
        )
    problem = await core.problem(request.primitive)
    trial = await core.lanes.long.run(lambda: Trial(core.engine, problem, core.constants(problem)))
    return trial, request.max_ms
