"""A status line for each case, and the summary, as benchdnn prints them."""

import statistics
import sys
import time
from collections import Counter

from primd.engine.workbench.benchdnn import Outcome
from primd.schemas.errors import printable
from primd.schemas.notation.command import Case
from primd.service.cli.benchdnn.harness import Harness

_COUNTED = (
    "passed",
    "skipped",
    "mistrusted",
    "unimplemented",
    "invalid_arguments",
    "failed",
    "listed",
)
_MAX_FAILURES_IN_SUMMARY = 10


class Report:
    def __init__(self) -> None:
        self.counts, self._failures = Counter[str](), list[str]()
        self._min_ms = self._mean_ms = 0.0
        self._template, self._start, self._noted = "", time.perf_counter(), set[str]()

    def add(self, case: Case, harness: Harness, outcome: Outcome, seconds: float) -> None:
        index, state = self.counts["tests"], outcome.state
        problem = str(case) if harness.mode == "C" else f"--mode={harness.mode} {case}"
        reason = f" ({outcome.reason})" if outcome.reason else ""
        errors = f" (errors:{outcome.errors} total:{outcome.elements})" if outcome.errors else ""
        line = f"{index}:{state}{reason}{errors} ({int(1e3 * seconds)} ms) __REPRO: {problem}"
        self.note([f"assumed: {text}" for text in outcome.assumed])
        if outcome.times and harness.template.text != self._template:
            self._template = harness.template.text
            print_lines(f"Template entries: {self._template}", harness.template.heading)
        if state != "EXECUTED" or harness.mode == "R":
            print_lines(line)
        if outcome.times:
            print_lines(harness.template.filled(index, case, problem, outcome))
            self._min_ms += min(outcome.times)
            self._mean_ms += statistics.fmean(outcome.times)
        counted = "passed" if state in ("EXECUTED", "INITIALIZED") else state.lower()
        self.counts.update(["tests", counted])
        if outcome.is_failure and counted != "failed":
            self.counts["failed"] += 1
        if outcome.is_failure and len(self._failures) < _MAX_FAILURES_IN_SUMMARY:
            self._failures.append(line)

    def note(self, texts: list[str]) -> None:
        """Each is said once, and apart from the lines that scripts read."""
        for text in (x for x in texts if x not in self._noted):
            self._noted.add(text)
            print(printable(text), file=sys.stderr)

    def finish(self) -> None:
        if self._failures:
            more = self.counts["failed"] - len(self._failures)
            rule, rest = "=" * 24, [f"(... {more} more cases ...)"] if more else []
            print_lines(rule, "= Failed cases summary =", rule, *self._failures, *rest, rule)
        print_lines(" ".join(f"{name}:{self.counts[name]}" for name in ("tests", *_COUNTED)))
        if self._template:
            print_lines(f"total perf: min(ms):{self._min_ms:g} avg(ms):{self._mean_ms:g}")
        self.note([f"total: {time.perf_counter() - self._start:.2f}s;"])


def print_lines(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)
