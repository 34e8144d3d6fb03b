from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

import primd
from primd.engine.cpu.jit.kernel import loaded_kernels
from primd.service.http.exchange import Current

router = APIRouter(tags=["status"])


@router.get("/v1/info")
async def info(exchange: Current) -> dict[str, Any]:
    """The version, the machine, the limits and the cache's counters."""
    engine, settings = exchange.core.engine, exchange.core.settings
    counters = ("capacity", "hits", "misses", "evictions", "bytes")
    return {
        "version": primd.__version__,
        "isa": engine.machine.isa.name,
        "threads": engine.machine.threads,
        "limits": {k: v for k, v in settings if k.startswith("max_") and k != "max_isa"},
        "cache": {
            "size": len(engine.cache),
            **{name: getattr(engine.cache, name) for name in counters},
            "kernels": loaded_kernels(),
        },
    }


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(exchange: Current) -> Response:
    """Prometheus metrics."""
    text = generate_latest(exchange.core.metrics.registry)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
