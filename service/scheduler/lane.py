"""A queue and its threads. Owners take turns, and jobs that are alike are taken as one batch."""

import asyncio
import logging
import math
import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, Self, TypeVar

from primd.engine.cancellation import Cancellation, Cancelled

T = TypeVar("T")

_SMALL_SECONDS = 0.25  # by the estimates that a job gives its checkpoints


class Member(Protocol):
    """The part of a job that can be done for several at once."""

    likeness: Hashable
    rows: int
    max_rows: int

    def run_with(self, members: Sequence[Self]) -> None:
        """Comes before each one's own work, which must make up for it if it fails."""


class Job(Generic[T]):
    """Its methods are for the event loop."""

    def __init__(
        self, work: Callable[[], T], owner: str = "", member: Member | None = None
    ) -> None:
        self.work: Callable[[], T] | None = work
        self.owner, self.member = owner, member
        self.loop = asyncio.get_running_loop()
        self.result: asyncio.Future[T] | None = self.loop.create_future()
        self.cancellation = Cancellation()
        self.submitted, self.started, self.finished = time.perf_counter(), math.inf, math.inf

    def succeed(self, value: T) -> None:
        if self.result and not self.result.done():
            self.result.set_result(value)

    def fail(self, error: BaseException) -> None:
        if self.result and not self.result.done():
            self.result.set_exception(error)


class Lane:
    def __init__(self, name: str, threads: int = 1, overflow: "Lane | None" = None) -> None:
        """With an `overflow`, a job that proves large is stopped here, to be done there."""
        self.name, self.overflow, self._max_threads = name, overflow, threads
        self._lock = threading.Lock()
        self._waiting: OrderedDict[str, deque[Job[Any]]] = OrderedDict()  # next to be served first
        self._running: dict[Job[Any], tuple[list[Job[Any]], Cancellation]] = {}  # with its batch
        self._threads: list[threading.Thread] = []
        self._idle: list[threading.Lock] = []  # the last to rest is woken first: its cache is warm
        self._is_closed = False

    @property
    def depth(self) -> int:
        return self.backlogs().total() + len(self._running)

    def backlogs(self) -> Counter[str]:
        with self._lock:
            return Counter({owner: len(jobs) for owner, jobs in self._waiting.items()})

    async def run(self, work: Callable[[], T]) -> T:
        return await self.do(Job(work))

    async def do(self, job: Job[T]) -> T:
        """If it ends early, the job is dropped if it is queued, and stopped if it is running."""
        assert job.result
        if self.overflow:
            job.cancellation = Cancellation(_SMALL_SECONDS)
        try:
            self._submit(job)
            return await job.result
        finally:
            if job.finished == math.inf:
                self._withdraw(job)
            job.work = job.member = job.result = None  # an error's traceback holds the job

    def refuse_newest(self, owner: str, refusal: Exception) -> bool:
        with self._lock:
            if not (jobs := self._waiting.get(owner)):
                return False
            self._remove(job := jobs[-1])
        job.fail(refusal)
        return True

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._waiting.clear()
            for job, (_, shared) in self._running.items():
                job.cancellation.cancel()
                shared.cancel()
            while self._idle:
                self._idle.pop().release()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _submit(self, job: Job[Any]) -> None:
        with self._lock:
            if job.owner not in self._waiting:
                self._waiting[job.owner] = deque()
            self._waiting[job.owner].append(job)
            if self._idle:
                self._idle.pop().release()
            elif len(self._threads) < self._max_threads:
                thread = threading.Thread(None, self._serve, f"primd-{self.name}", daemon=True)
                thread.start()
                self._threads.append(thread)

    def _withdraw(self, job: Job[Any]) -> None:
        with self._lock:
            job.cancellation.cancel()
            if job in self._running:
                batch, shared = self._running[job]
                if all(x.cancellation.is_cancelled for x in batch):
                    shared.cancel()
            elif job in self._waiting.get(job.owner, ()):
                self._remove(job)

    def _remove(self, job: Job[Any]) -> None:
        self._waiting[job.owner].remove(job)
        if not self._waiting[job.owner]:
            del self._waiting[job.owner]

    def _serve(self) -> None:
        wake = threading.Lock()
        wake.acquire()
        while not self._is_closed:
            if not self._serve_next(wake):
                wake.acquire()

    def _serve_next(self, wake: threading.Lock) -> bool:
        """Returns false once the thread is listed as idle."""
        with self._lock:
            if not self._waiting:
                self._idle.append(wake)
                return self._is_closed
            batch, shared = self._take(), Cancellation()
            self._running |= dict.fromkeys(batch, (batch, shared))
            members = [job.member for job in batch if job.member]
        started = time.perf_counter()
        for job in batch:
            job.started = started
        if len(members) > 1:
            try:
                shared.run(lambda: members[0].run_with(members))
            except Cancelled:
                pass
            except Exception:
                logging.getLogger("primd").exception("a batch failed, so its calls run alone")
        for job in batch:
            self._finish(job)
        return True

    def _take(self) -> list[Job[Any]]:
        """The next owner's oldest job, with those that can join it."""
        owner, jobs = next(iter(self._waiting.items()))
        self._waiting.move_to_end(owner)
        batch = [jobs[0]]
        if first := jobs[0].member:
            room = first.max_rows - first.rows
            for job in list(jobs)[1:]:
                if (
                    (other := job.member)
                    and other.rows <= room
                    and other.likeness == first.likeness
                ):
                    batch.append(job)
                    room -= other.rows
        for job in batch:
            self._remove(job)
        return batch

    def _finish(self, job: Job[Any]) -> None:
        try:
            if (work := job.work) is None:
                raise Cancelled
            job.cancellation.check()
            self._deliver(job, job.succeed, job.cancellation.run(work))
        except BaseException as error:
            self._deliver(job, job.fail, error)

    def _deliver(self, job: Job[Any], settle: Callable[[Any], None], outcome: object) -> None:
        job.finished = time.perf_counter()
        with self._lock:
            del self._running[job]
        with suppress(RuntimeError):  # the event loop has closed
            job.loop.call_soon_threadsafe(settle, outcome)
