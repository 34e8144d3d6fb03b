"""The threads that keep slow work off the event loop, and short work from waiting behind long."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_INLINE_NS = 100_000  # a hop to another thread and back costs about this much
_SHORT_NS = 20_000_000


class Lane:
    def __init__(self, name: str, threads: int = 1) -> None:
        self._executor = ThreadPoolExecutor(threads, f"primd-{name}")

    async def run(self, work: Callable[[], T]) -> T:
        """If the caller is cancelled first, the work is dropped from the queue."""
        return await asyncio.wrap_future(self._executor.submit(work))

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class Lanes:
    def __init__(self) -> None:
        self.compile, self.short, self.long = Lane("compile"), Lane("short"), Lane("long")
        self.files = Lane("files", 4)

    def for_work(self, nanoseconds: float) -> Lane | None:
        """None for work that is quicker done on the event loop."""
        if nanoseconds < _INLINE_NS:
            return None
        return self.short if nanoseconds < _SHORT_NS else self.long

    def close(self) -> None:
        for lane in (self.compile, self.short, self.long, self.files):
            lane.close()
