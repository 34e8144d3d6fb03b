from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Response

from primd.engine.workbench.measure import Trial, input_bytes
from primd.schemas.base import validated
from primd.schemas.errors import OverLimit
from primd.schemas.replies import Benchmark, Comparison, Measurement
from primd.service.formats.json_text import with_special_numbers
from primd.service.http import openapi
from primd.service.http.exchange import Current, Exchange
from primd.service.http.replies import assumptions, json_reply

router = APIRouter(prefix="/v1", tags=["measurement"])


@router.post("/benchmark", response_model=Benchmark, openapi_extra=openapi.MEASUREMENT)
async def benchmark(exchange: Current) -> Response:
    """Times a spec on generated data, with its weights packed as if they were bound."""
    lanes = exchange.core.lanes
    trial, max_ms, assumed = await _trial(exchange)
    primitive = await exchange.compute(lanes.compile, trial.as_given)
    exchange.reserve(primitive.memory)
    return await exchange.compute(
        lanes.long,
        lambda: json_reply(
            {
                **asdict(trial.benchmark(primitive, max_ms)),
                "verbose": trial.lines(primitive),
                **assumed,
            }
        ),
    )


@router.post("/compare", response_model=Comparison, openapi_extra=openapi.MEASUREMENT)
async def compare(exchange: Current) -> Response:
    """Times a spec fused, and as the chain of separate primitives that it replaces."""
    lanes = exchange.core.lanes
    trial, max_ms, assumed = await _trial(exchange)
    fused, chained = await exchange.compute(lanes.compile, lambda: (trial.fused(), trial.chained()))
    exchange.reserve(fused.memory + chained.memory)
    comparison = await exchange.compute(lanes.long, lambda: trial.compare(fused, chained, max_ms))
    return json_reply(with_special_numbers(asdict(comparison)) | assumed)


async def _trial(exchange: Exchange) -> tuple[Trial, float, dict[str, Any]]:
    core, request = exchange.core, validated(Measurement, await exchange.body.json())
    if request.max_ms > core.settings.max_benchmark_ms:
        raise OverLimit(
            f"max_ms is {request.max_ms:g}, over the limit of {core.settings.max_benchmark_ms:g}; "
            "ask for less, or raise PRIMD_MAX_BENCHMARK_MS",
            field="max_ms",
        )
    problem = await core.problem(exchange, request.primitive)
    exchange.kind = problem.spec.kind
    exchange.reserve(input_bytes(problem, core.engine.limits))
    trial = await exchange.compute(
        core.lanes.long, lambda: Trial(core.engine, problem, core.constants(problem))
    )
    return trial, request.max_ms, assumptions(problem)
