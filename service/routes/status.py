from typing import Any

from fastapi import APIRouter

import primd
from engine.jit.kernel import loaded_kernels
from service.exchange import Current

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


@router.get("/v2/health/live")
async def live() -> dict[str, bool]:
    """Whether the process answers."""
    return {"live": True}


@router.get("/v2/health/ready")
async def ready() -> dict[str, bool]:
    """Whether it takes work. The server listens only once its engine is warm."""
    return {"ready": True}
