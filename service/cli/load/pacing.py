"""Sends a load test's calls, from callers that wait or at a fixed rate, and counts the outcomes."""

import asyncio
import itertools
import time
from collections import Counter

import httpx
import numpy as np
import orjson

import primd
from primd._calls import Reply
from primd._messages import ResponseReader
from primd.schemas.wire import HEADER_LENGTH, Json
from primd.service.cli.load.connections import Answer, Connections
from primd.service.cli.load.targets import Target
from primd.service.cli.progress import progress_display

MAX_OUTSTANDING = 1000  # at a fixed rate, calls beyond this many count as errors, unsent
_HEADER_LENGTH = HEADER_LENGTH.encode()


class _Load:
    def __init__(self, target: Target, connections: Connections) -> None:
        self._target, self._connections = target, connections
        self._requests = itertools.cycle(enumerate(map(connections.encoded, target.calls)))
        self.latencies: list[float] = []  # in seconds, of the calls that were right
        self.errors: Counter[str] = Counter()
        self.batch_sizes: list[int] = []

    async def closed_loop(self, deadline: float, callers: int) -> None:
        async def caller() -> None:
            while (now := time.perf_counter()) < deadline:
                await self._call(now)

        await asyncio.gather(*(caller() for _ in range(callers)))

    async def open_loop(self, deadline: float, rate: float) -> None:
        """Latency counts from when a call was due, so a slow server cannot hide its queue."""
        due, outstanding = time.perf_counter(), set[asyncio.Task[None]]()
        while max(due, time.perf_counter()) < deadline:
            await asyncio.sleep(max(due - time.perf_counter(), 0))
            if len(outstanding) < MAX_OUTSTANDING:
                outstanding.add(task := asyncio.create_task(self._call(due)))
                task.add_done_callback(outstanding.discard)
            else:
                self.errors["not sent"] += 1
            due += 1 / rate
        await asyncio.gather(*outstanding)

    def report(self, elapsed: float) -> Json:
        p50, p99 = (
            (1e3 * np.percentile(self.latencies, [50, 99])).tolist()
            if self.latencies
            else (None, None)
        )
        return {
            "requests": len(self.latencies) + self.errors.total(),
            "seconds": elapsed,
            "requests_per_second": len(self.latencies) / elapsed,
            "p50_ms": p50,
            "p99_ms": p99,
            **({"mean_batch_size": float(np.mean(self.batch_sizes))} if self.batch_sizes else {}),
            "errors": self.errors.total(),
            "errors_by_cause": dict(self.errors),
            "checked_by": self._target.checked_by,
        }

    async def _call(self, due: float) -> None:
        index, request = next(self._requests)
        try:
            answer = await self._connections.send(request)
            latency = time.perf_counter() - due
            if await self._is_right(answer, self._target.payloads[index]):
                self.latencies.append(latency)
            else:
                self.errors["wrong result"] += 1
        except primd.Error as error:
            self.errors[f"{error.status or ''} {error.code}".strip()] += 1

    async def _is_right(self, answer: Answer, known: list[bytes]) -> bool:
        length = int(answer.headers.get(_HEADER_LENGTH, 0))
        if answer.status == 200 and answer.body[length:] in known:
            if size := orjson.loads(answer.body[:length]).get("parameters", {}).get("batch_size"):
                self.batch_sizes.append(size)
            return True
        _, outputs = _decoded(answer)
        return await asyncio.to_thread(self._target.judge, outputs)


def _decoded(answer: Answer) -> Reply:
    """Raises a refusal."""
    reader = ResponseReader(httpx.URL("/"))
    reader.start(answer.status, answer.headers)
    reader.feed(answer.body)
    return reader.reply()


async def measure(
    target: Target, connections: Connections, seconds: float, callers: int, rate: float | None
) -> Json:
    load, start = _Load(target, connections), time.perf_counter()
    deadline = start + seconds
    task = asyncio.create_task(
        load.open_loop(deadline, rate) if rate else load.closed_loop(deadline, callers)
    )
    with progress_display() as progress:
        bar = progress.add_task("", total=seconds)
        while not (await asyncio.wait([task], timeout=0.25))[0]:
            counts = f"{len(load.latencies)} right, {load.errors.total()} errors"
            progress.update(bar, completed=time.perf_counter() - start, description=counts)
        elapsed = time.perf_counter() - start
    await task
    connections.close()
    return ({} if rate else {"concurrency": callers}) | load.report(elapsed)
