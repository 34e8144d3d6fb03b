"""`primd benchdnn`: benchdnn's command line, its status lines and its exit code."""

import re
import shlex
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from rich.progress import MofNCompleteColumn, Progress

from primd.engine.workbench import benchdnn
from primd.engine.workbench.benchdnn import Outcome
from primd.schemas.errors import InvalidArgument, Unsupported, brief, printable
from primd.schemas.notation import batch
from primd.schemas.notation.command import Case, Command, first_driver
from primd.schemas.notation.drivers import DRIVERS, HARNESS, OTHER_DRIVERS
from primd.schemas.notation.tokens import integer, real
from primd.service.cli.perf_template import PerfTemplate
from primd.service.cli.progress import progress_display
from primd.service.settings import settings_from_environment

_MODES = {"F": "P", "PC": "CP", **{mode: mode for mode in ("B", "C", "CP", "I", "L", "P", "R")}}
_OBEYED = {"engine", "match", "max-ms-per-prb", "mode", "perf-template", "start", "verbose"}
_COUNTED = (
    "passed",
    "skipped",
    "mistrusted",
    "unimplemented",
    "invalid_arguments",
    "failed",
    "listed",
)
_MOST_FAILURES_REPEATED = 10


@dataclass(frozen=True)
class _Harness:
    """The options that say how to run the problems that follow them."""

    mode: str
    max_ms: float
    match: re.Pattern[str]
    start: int
    verbosity: int
    template: PerfTemplate


@lru_cache(16)
def _harness(items: tuple[tuple[str, str], ...]) -> _Harness:
    given = {name: value for name, value in items if value}
    if (mode := given.get("mode", "C").upper()) not in _MODES:
        raise InvalidArgument(f"there is no mode {brief(mode)}; use C, P, CP, F, L, I, R or B")
    if given.get("engine", "cpu") not in ("cpu", "cpu:0"):
        raise Unsupported(f"there is no engine {brief(given['engine'])}; use cpu")
    try:
        match = re.compile(given.get("match", ""))
    except re.error as error:
        raise InvalidArgument(f"--match is no regular expression: {error}") from None
    max_ms = min(max(real(given.get("max-ms-per-prb", "10" if mode == "F" else "3e3")), 10), 6e4)
    start, verbosity = (integer(given.get(name, "0")) for name in ("start", "verbose"))
    template = PerfTemplate(given.get("perf-template", ""))
    return _Harness(_MODES[mode], max_ms, match, start, verbosity, template)


def _tests(words: list[str], notes: dict[str, None]) -> Iterator[tuple[Case, _Harness]]:
    """`notes` gains a line for each option that has no effect."""
    for name in (word[2:] for word in words if word[2:] in OTHER_DRIVERS):
        raise Unsupported(f"--{name} is not supported; the drivers are {', '.join(DRIVERS)}")
    command = Command(first_driver(words) or "")
    if not command.driver:
        raise InvalidArgument(f"name a driver first, as in --matmul; they are {', '.join(DRIVERS)}")
    for case in command.cases(words):
        harness = _harness(tuple(command.harness.items()))
        if not harness.match.pattern or harness.match.search(str(case)):
            yield case, harness
    for name in (x for x in command.harness if x not in _OBEYED):
        notes[f"--{name} is for benchdnn's own harness, and is ignored"] = None
    notes |= {f"--{x} has no effect, since no shape comes after it": None for x in command.unused}


class _Report:
    def __init__(self) -> None:
        self.counts, self._failures = Counter[str](), list[str]()
        self._least_ms = self._mean_ms = 0.0
        self._template, self._start, self._noted = "", time.perf_counter(), set[str]()

    def add(self, case: Case, harness: _Harness, outcome: Outcome, seconds: float) -> None:
        index, state = self.counts["tests"], outcome.state
        problem = f"--mode={harness.mode} " * (harness.mode != "C") + str(case)
        reason = f" ({outcome.reason})" if outcome.reason else ""
        errors = f" (errors:{outcome.errors} total:{outcome.elements})" if outcome.errors else ""
        line = f"{index}:{state}{reason}{errors} ({int(1e3 * seconds)} ms) __REPRO: {problem}"
        self.note([f"assumed: {text}" for text in outcome.assumed])
        if outcome.times and harness.template.text != self._template:
            self._template = harness.template.text
            _print(f"Template entries: {self._template}", harness.template.heading)
        if state != "EXECUTED" or harness.mode == "R":
            _print(line)
        if outcome.times:
            _print(harness.template.filled(index, case, problem, outcome))
            self._least_ms += min(outcome.times)
            self._mean_ms += statistics.fmean(outcome.times)
        counted = "passed" if state in ("EXECUTED", "INITIALIZED") else state.lower()
        self.counts.update({"tests", counted, *["failed"] * outcome.is_failure})
        if outcome.is_failure and len(self._failures) < _MOST_FAILURES_REPEATED:
            self._failures.append(line)

    def note(self, texts: list[str]) -> None:
        """Each is said once, and apart from the lines that scripts read."""
        for text in (x for x in texts if x not in self._noted):
            self._noted.add(text)
            print(printable(text), file=sys.stderr)

    def finish(self) -> None:
        if self._failures:
            more = self.counts["failed"] - len(self._failures)
            rule, rest = "=" * 24, [f"(... {more} more cases ...)"] * bool(more)
            _print(rule, "= Failed cases summary =", rule, *self._failures, *rest, rule)
        _print(" ".join(f"{name}:{self.counts[name]}" for name in ("tests", *_COUNTED)))
        if self._template:
            _print(f"total perf: min(ms):{self._least_ms:g} avg(ms):{self._mean_ms:g}")
        self.note([f"total: {time.perf_counter() - self._start:.2f}s;"])


def _print(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def run(arguments: list[str]) -> int:
    """Returns the exit code."""
    try:  # a whole command may come in quotes
        arguments = shlex.split(arguments[0]) if len(arguments) == 1 else arguments
    except ValueError:
        raise InvalidArgument("the command has a quote that is not closed") from None
    own = [word for word in arguments if not _is_program(word)]
    words, notes = list(batch.expanded(own)), dict[str, None]()
    total, report = sum(1 for _ in _tests(words, notes)), _Report()  # so a mistake shows at once
    report.note(list(notes))
    if not total:
        report.note(["no problem is listed; add a shape or a --batch, or loosen --match"])
    if "--reset" in words and "--reset" not in own and any(map(_is_reset, own)):
        report.note(["a batch file has --reset, which undoes the options before it"])
    try:
        _run_tests(_tests(words, {}), total, report)
    finally:  # also after Ctrl-C
        report.finish()
    return int(report.counts["failed"] > 0)


def _is_program(word: str) -> bool:
    return not word.startswith("-") and word.rpartition("/")[2] == "benchdnn"


def _is_reset(word: str) -> bool:
    """Whether --reset would undo this word."""
    name, equals, _ = word.removeprefix("--").partition("=")
    return bool(equals) and (name == "match" or name not in (*HARNESS, "batch"))


def _run_tests(tests: Iterator[tuple[Case, _Harness]], total: int, report: _Report) -> None:
    engine = cache(settings_from_environment().engine)
    with progress_display(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        auto_refresh=False,  # its thread would disturb the timings
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        bar, shown = progress.add_task("testing", total=total), 0.0
        for index, (case, harness) in enumerate(tests):
            if (start := time.perf_counter()) > shown + 0.1:
                progress.update(bar, completed=index, refresh=True)
                shown = start
            if index < harness.start:
                outcome = Outcome("SKIPPED", "Skip-start option hit")
            elif harness.mode == "L":
                outcome = Outcome("LISTED")
            else:
                if harness.verbosity:
                    _print(f"run: {case}")
                outcome = benchdnn.run(engine(), case, harness.mode, harness.max_ms)
            report.add(case, harness, outcome, time.perf_counter() - start)
