from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from primd.service.http.context import Context

router = APIRouter(tags=["status"])


@router.get("/v1/info")
async def info(context: Context) -> dict[str, Any]:
    """The version, the machine, the limits and the cache's counters."""
    return context.state.session.info()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(context: Context) -> Response:
    """Prometheus metrics."""
    text = generate_latest(context.state.metrics.registry)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
