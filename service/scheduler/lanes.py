"""The threads that keep slow work off the event loop, and short work from waiting behind long."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from primd.engine.cancellation import Cancellation

T = TypeVar("T")

_INLINE_NS = 150_000  # a hop to another thread and back costs about this much
_SHORT_NS, _MEDIUM_NS = 20_000_000, 1_000_000_000
_SMALL_SECONDS = 0.25  # by the estimates that a job gives its checkpoints


class Lane:
    def __init__(self, name: str, threads: int = 1, overflow: "Lane | None" = None) -> None:
        """With an `overflow`, a job that proves large is stopped here, to be done there."""
        self.name, self.overflow = name, overflow
        self._executor = ThreadPoolExecutor(threads, f"primd-{name}")
        self._jobs: dict[Future[Any], Cancellation] = {}

    @property
    def depth(self) -> int:
        return len(self._jobs)

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Cancelling the result drops the work if it is queued, and stops it if it is running."""
        cancellation = Cancellation(_SMALL_SECONDS if self.overflow else math.inf)
        job = self._executor.submit(cancellation.run, work)
        self._jobs[job] = cancellation
        job.add_done_callback(self._jobs.pop)
        result = asyncio.wrap_future(job)
        result.add_done_callback(lambda _: cancellation.cancel())
        return result

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        for cancellation in list(self._jobs.values()):
            cancellation.cancel()


class Lanes:
    def __init__(self) -> None:
        self.specs = Lane("specs", overflow=Lane("specs_large"))
        self.compile = Lane("compile", overflow=Lane("compile_large"))
        self.short, self.medium, self.long = Lane("short"), Lane("medium"), Lane("long")
        self.files, self.logs = Lane("files", 4), Lane("logs")
        self.models = Lane("models")  # loading and deleting
        lanes = (
            self.specs,
            self.compile,
            self.short,
            self.medium,
            self.long,
            self.files,
            self.logs,
            self.models,
        )
        self.all = (*lanes, *(lane.overflow for lane in lanes if lane.overflow))

    def for_work(self, nanoseconds: float) -> Lane | None:
        """None for work that is quicker done on the event loop."""
        if nanoseconds < _INLINE_NS:
            return None
        if nanoseconds < _SHORT_NS:
            return self.short
        return self.medium if nanoseconds < _MEDIUM_NS else self.long
