"""Expands a command line into cases, and runs them. Importing this loads Numba."""

import shlex
import sys
import time
from collections.abc import Iterator
from functools import cache

from rich.progress import MofNCompleteColumn, Progress

from primd.engine.workbench import benchdnn
from primd.engine.workbench.benchdnn import Outcome
from primd.schemas.errors import InvalidArgument, Unsupported
from primd.schemas.notation import batch
from primd.schemas.notation.command import Case, Command, first_driver
from primd.schemas.notation.drivers import DRIVERS, HARNESS, OTHER_DRIVERS
from primd.service.cli.benchdnn.harness import OBEYED_OPTIONS, Harness, read_harness
from primd.service.cli.benchdnn.report import Report, print_lines
from primd.service.cli.progress import progress_display
from primd.service.settings import settings_from_environment


def _tests(words: list[str], notes: dict[str, None]) -> Iterator[tuple[Case, Harness]]:
    """`notes` gains a line for each option that has no effect."""
    for word in words:
        if (name := word[2:]) in OTHER_DRIVERS:
            raise Unsupported(f"--{name} is not supported; the drivers are {', '.join(DRIVERS)}")
    command = Command(first_driver(words) or "")
    if not command.driver:
        raise InvalidArgument(f"name a driver first, as in --matmul; they are {', '.join(DRIVERS)}")
    for case in command.cases(words):
        harness = read_harness(tuple(command.harness.items()))
        if not harness.match.pattern or harness.match.search(str(case)):
            yield case, harness
    for name in (x for x in command.harness if x not in OBEYED_OPTIONS):
        notes[f"--{name} is for benchdnn's own harness, and is ignored"] = None
    notes |= {f"--{x} has no effect, since no shape comes after it": None for x in command.unused}


def run(arguments: list[str]) -> int:
    """Returns the exit code."""
    try:  # a whole command may come in quotes
        arguments = shlex.split(arguments[0]) if len(arguments) == 1 else arguments
    except ValueError:
        raise InvalidArgument("the command has a quote that is not closed") from None
    own = [word for word in arguments if not _is_program(word)]
    words, notes = list(batch.expanded(own)), dict[str, None]()
    total = sum(1 for _ in _tests(words, notes))  # a first pass, so that a mistake shows at once
    report = Report()
    report.note(list(notes))
    if not total:
        report.note(["no problem is listed; add a shape or a --batch, or loosen --match"])
    if "--reset" in words and "--reset" not in own and any(map(_is_undone_by_reset, own)):
        report.note(["a batch file has --reset, which undoes the options before it"])
    try:
        _run_tests(_tests(words, {}), total, report)
    finally:  # also after Ctrl-C
        report.finish()
    return int(report.counts["failed"] > 0)


def _is_program(word: str) -> bool:
    return not word.startswith("-") and word.rpartition("/")[2] == "benchdnn"


def _is_undone_by_reset(word: str) -> bool:
    name, equals, _ = word.removeprefix("--").partition("=")
    return bool(equals) and (name == "match" or name not in (*HARNESS, "batch"))


def _run_tests(tests: Iterator[tuple[Case, Harness]], total: int, report: Report) -> None:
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
                    print_lines(f"run: {case}")
                outcome = benchdnn.run(engine(), case, harness.mode, harness.max_ms)
            report.add(case, harness, outcome, time.perf_counter() - start)
