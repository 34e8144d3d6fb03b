"""`primd load`: a bounded load test that checks every result."""

import asyncio
import json
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress

import primd
from primd.engine.layout.dtypes import Array
from primd.schemas.errors import InvalidArgument
from primd.service.cli.arguments import AsJson, ProblemWords, read_spec
from primd.service.cli.tables import print_pairs

_MAX_OUTSTANDING = 1000  # at a fixed rate, calls beyond this many count as errors, unsent


@dataclass
class _Tally:
    seconds: list[float] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)

    def report(self, elapsed: float) -> dict[str, Any]:
        p50, p99 = (
            (1e3 * np.percentile(self.seconds, [50, 99])).tolist() if self.seconds else (None, None)
        )
        return {
            "requests": len(self.seconds) + self.errors.total(),
            "seconds": elapsed,
            "requests_per_second": len(self.seconds) / elapsed,
            "p50_ms": p50,
            "p99_ms": p99,
            "errors": self.errors.total(),
            "errors_by_cause": dict(self.errors),
        }


class _Target:
    """Judges the first result by the reference, and each later one by having the same bits."""

    def __init__(self, client: primd.AsyncClient, primitive: primd.AsyncPrimitive) -> None:
        from primd.engine.catalog import describe  # late, because these load Numba
        from primd.engine.workbench.samples import sample_inputs

        self._client, self._primitive = client, primitive
        self._spec = primitive.description["spec"]
        self._inputs = sample_inputs(describe(self._spec))
        self._verified_outputs: list[dict[str, Array]] = []  # other CPUs may round differently
        self.checked_by = "the float64 reference"

    async def call(self) -> primd.Result:
        return await self._primitive(self._inputs)

    async def is_right(self, result: primd.Result) -> bool:
        outputs = {name: x.reshape(-1).view(np.uint8) for name, x in result.items()}
        if any(
            all(np.array_equal(outputs[name], x) for name, x in known.items())
            for known in self._verified_outputs
        ):
            return True
        try:
            report = await self._client.verify(self._spec, self._inputs, actual=result)
            right = report["ok"]
            if not (right or any(x["mismatches"] for x in report["outputs"].values())):
                right = not self._verified_outputs
                self.checked_by = "the first reply, where the reference cannot judge"
        except primd.Error as error:
            if error.status != 413:
                raise
            right, self.checked_by = (
                not self._verified_outputs,
                "the first reply; too large for the reference",
            )
        if right:
            self._verified_outputs.append(outputs)
        return bool(right)


async def _measure(target: _Target, tally: _Tally, due: float) -> None:
    try:
        result = await target.call()
        latency = time.perf_counter() - due
        if await target.is_right(result):
            tally.seconds.append(latency)
        else:
            tally.errors["wrong result"] += 1
    except primd.Error as error:
        tally.errors[f"{error.status or ''} {error.code}".strip()] += 1


async def _closed_loop(target: _Target, tally: _Tally, deadline: float, callers: int) -> None:
    async def caller() -> None:
        while (now := time.perf_counter()) < deadline:
            await _measure(target, tally, now)

    await asyncio.gather(*(caller() for _ in range(callers)))


async def _open_loop(target: _Target, tally: _Tally, deadline: float, rate: float) -> None:
    """Latency counts from when a call was due, so a slow server cannot hide its queue."""
    due, outstanding = time.perf_counter(), set[asyncio.Task[None]]()
    while max(due, time.perf_counter()) < deadline:
        await asyncio.sleep(max(due - time.perf_counter(), 0))
        if len(outstanding) < _MAX_OUTSTANDING:
            outstanding.add(task := asyncio.create_task(_measure(target, tally, due)))
            task.add_done_callback(outstanding.discard)
        else:
            tally.errors["not sent"] += 1
        due += 1 / rate
    await asyncio.gather(*outstanding)


async def _load(
    spec: dict[str, Any], url: str, seconds: float, callers: int, rate: float | None
) -> dict[str, Any]:
    tally = _Tally()
    async with primd.AsyncClient(url, retries=0, timeout=60, verbose="none") as client:
        target = _Target(client, await client.create(spec))
        if not await target.is_right(await target.call()):
            raise primd.Error("the first result is wrong, by the float64 reference")
        start = time.perf_counter()
        deadline = start + seconds
        load = asyncio.create_task(
            _open_loop(target, tally, deadline, rate)
            if rate
            else _closed_loop(target, tally, deadline, callers)
        )
        with Progress(console=Console(stderr=True), transient=True) as progress:
            bar = progress.add_task("", total=seconds)
            while not (await asyncio.wait([load], timeout=0.25))[0]:
                counts = f"{len(tally.seconds)} right, {tally.errors.total()} errors"
                progress.update(bar, completed=time.perf_counter() - start, description=counts)
        await load
        return tally.report(time.perf_counter() - start) | {"checked_by": target.checked_by}


def command(
    spec: ProblemWords,
    url: Annotated[str, typer.Option(help="The server to load.")] = "http://127.0.0.1:8000",
    concurrency: Annotated[
        int | None,
        typer.Option(
            min=1, max=_MAX_OUTSTANDING, help="Callers that each wait for a reply. Default: 4."
        ),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(min=0.01, help="Calls a second, whether or not replies come.")
    ] = None,
    duration: Annotated[float, typer.Option(min=0.01, max=86400, help="Seconds.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Load a server with one primitive, on generated data. Exits with 1 if any call fails."""
    if concurrency and rate:
        raise InvalidArgument("--concurrency and --rate are two ways to pace the calls; give one")
    report = asyncio.run(_load(read_spec(" ".join(spec)), url, duration, concurrency or 4, rate))
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_pairs(report)
    raise typer.Exit(int(report["errors"] > 0))
