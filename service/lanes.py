"""The threads that keep slow work off the event loop, and short work from waiting behind long."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.requests import ClientDisconnect

T = TypeVar("T")

_INLINE_NS = 150_000  # a hop to another thread and back costs about this much
_SHORT_NS = 20_000_000


class Lane:
    def __init__(self, name: str, threads: int = 1) -> None:
        self.name, self.depth, self._threads = name, 0, threads
        self._executor = ThreadPoolExecutor(threads, f"primd-{name}")

    async def run(
        self, work: Callable[[], T], abandoned: Callable[[], Awaitable[None]] | None = None
    ) -> T:
        """Work that is still queued when `abandoned` returns is dropped."""
        job = self._executor.submit(work)
        result = asyncio.wrap_future(job)
        self.depth += 1
        try:
            if abandoned is not None and self.depth > self._threads:
                watch = asyncio.ensure_future(abandoned())
                await asyncio.wait((result, watch), return_when=asyncio.FIRST_COMPLETED)
                if not watch.cancel() and job.cancel():
                    raise ClientDisconnect
            return await result
        finally:
            self.depth -= 1

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class Lanes:
    def __init__(self) -> None:
        self.compile, self.short, self.long = Lane("compile"), Lane("short"), Lane("long")
        self.files = Lane("files", 4)
        self.all = (self.compile, self.short, self.long, self.files)

    def for_work(self, nanoseconds: float) -> Lane | None:
        """None for work that is quicker done on the event loop."""
        if nanoseconds < _INLINE_NS:
            return None
        return self.short if nanoseconds < _SHORT_NS else self.long
