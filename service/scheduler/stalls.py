"""Times out reads that stall. One timer serves all, as one for each slows every request."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")
_TICK_SECONDS = 0.25


class Watchdog:
    def __init__(self) -> None:
        self._deadlines: dict[asyncio.Task[object], float] = {}
        self._lagging_since: dict[asyncio.Task[object], float] = {}
        self._is_ticking = False

    async def wait(self, timeout: float, lag: float, awaitable: Awaitable[T]) -> T:
        """Raises TimeoutError after `timeout` seconds, less the sender's `lag` in seconds."""
        task = asyncio.current_task()
        assert task
        now = time.monotonic()
        self._deadlines[task], self._lagging_since[task] = now + timeout - max(lag, 0), now - lag
        if not self._is_ticking:
            self._tick()
        try:
            return await awaitable
        except asyncio.CancelledError:
            if task in self._deadlines or task.uncancel():  # someone else cancelled it
                raise
            raise TimeoutError from None
        finally:
            self._deadlines.pop(task, None)
            del self._lagging_since[task]

    def time_out_slowest(self, lag: float) -> bool:
        """Times out the read that lags most, if it lags by `lag` seconds or more."""
        task = min(self._deadlines, key=self._lagging_since.__getitem__, default=None)
        if task is None or time.monotonic() - self._lagging_since[task] < lag:
            return False
        del self._deadlines[task]
        return task.cancel()

    def _tick(self) -> None:
        now, was_ticking = time.monotonic(), self._is_ticking
        for task in [
            task for task, deadline in self._deadlines.items() if was_ticking and deadline < now
        ]:
            del self._deadlines[task]
            task.cancel()
        self._is_ticking = bool(self._deadlines)
        if self._is_ticking:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)


watchdog = Watchdog()
