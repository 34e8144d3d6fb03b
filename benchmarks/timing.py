"""Interleaved timing on a noisy machine."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping

_PAUSE = 0.03  # lets the previous contender's threads stop spinning
_WARM, _MEASURE = 0.01, 0.03


def interleaved(
    contenders: Mapping[str, Callable[[], object]], rounds: int, pause: float = _PAUSE
) -> dict[str, float]:
    """Milliseconds a call for each contender: the median of the medians of its rounds."""
    medians: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(pause)
            _repeat(run, _WARM, least=1)
            medians[name].append(statistics.median(_repeat(run, _MEASURE, least=3)))
    return {name: 1e3 * statistics.median(times) for name, times in medians.items()}


def _repeat(run: Callable[[], object], seconds: float, least: int) -> list[float]:
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def geomean(ratios: Iterable[float]) -> float:
    return math.exp(statistics.fmean(map(math.log, ratios)))


def row(*cells: object) -> None:
    """Prints one row of a Markdown table."""
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(shown)} |", flush=True)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))
