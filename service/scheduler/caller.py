"""Whoever waits for a request's work. The work stops when they leave, or when their time is up."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from starlette.requests import ClientDisconnect

from primd.engine.cancellation import OverAllowance
from primd.schemas.errors import timed_out
from primd.service.scheduler.lanes import Lane

T = TypeVar("T")


class Caller:
    def __init__(self, disconnected: asyncio.Future[None], max_seconds: float) -> None:
        """`disconnected` is done once the connection has closed."""
        self._disconnected, self._max_seconds = disconnected, max_seconds
        self.queue_seconds = self.compute_seconds = 0.0

    def check_present(self) -> None:
        if self._disconnected.done():
            raise ClientDisconnect

    async def compute(self, lane: Lane | None, work: Callable[[], T]) -> T:
        """Without a lane, `work` runs at once."""
        submitted = time.perf_counter()

        def timed() -> T:
            started = time.perf_counter()
            self.queue_seconds += started - submitted
            try:
                return work()
            finally:
                self.compute_seconds += time.perf_counter() - started

        if lane is None:
            return timed()
        remaining = self._max_seconds - self.queue_seconds - self.compute_seconds
        result = lane.run(timed)
        try:
            await asyncio.wait(
                (result, self._disconnected), timeout=remaining, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            is_unfinished = result.cancel()
        if not is_unfinished:
            if isinstance(result.exception(), OverAllowance):
                return await self.compute(lane.overflow, work)
            return result.result()
        self.check_present()
        raise timed_out(self._max_seconds)
