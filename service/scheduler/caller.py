"""Whoever waits for a request's work. The work stops when they leave, or when their time is up."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from starlette.requests import ClientDisconnect

from primd.engine.cancellation import OverAllowance
from primd.schemas.errors import timed_out
from primd.service.scheduler.lane import Job, Lane, Member

T = TypeVar("T")
Disconnection = asyncio.Future[None]


class Caller:
    def __init__(self, disconnected: Disconnection | None, max_seconds: float) -> None:
        """`disconnected` is done once the connection has closed, unless that cancels the task."""
        self._disconnected, self._max_seconds = disconnected, max_seconds
        self.owner = ""  # the model or primitive that it calls; owners take turns
        self.queue_seconds = self.compute_seconds = 0.0

    def check_present(self) -> None:
        if self._disconnected and self._disconnected.done():
            raise ClientDisconnect

    async def compute(
        self, lane: Lane | None, work: Callable[[], T], member: Member | None = None
    ) -> T:
        """Without a lane, `work` runs at once."""
        if lane is None:
            started = time.perf_counter()
            try:
                return work()
            finally:
                self.compute_seconds += time.perf_counter() - started
        try:
            return await self._wait_for(lane, Job(work, self.owner, member))
        except OverAllowance:
            pass
        return await self.compute(lane.overflow, work)

    async def _wait_for(self, lane: Lane, job: Job[T]) -> T:
        def leave(_: object) -> None:
            job.fail(ClientDisconnect())

        remaining = max(self._max_seconds - self.queue_seconds - self.compute_seconds, 0)
        timer = job.loop.call_later(remaining, lambda: job.fail(timed_out(self._max_seconds)))
        if self._disconnected:
            self._disconnected.add_done_callback(leave)
        try:
            return await lane.do(job)
        finally:
            timer.cancel()
            if self._disconnected:
                self._disconnected.remove_done_callback(leave)
            end = min(job.finished, time.perf_counter())
            start = min(job.started, end)
            self.queue_seconds += start - job.submitted
            self.compute_seconds += end - start
