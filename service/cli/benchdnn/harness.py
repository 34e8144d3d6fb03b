"""The options that say how to run problems, such as --mode, and not what those are."""

import re
from dataclasses import dataclass
from functools import lru_cache

from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation.tokens import integer, real
from primd.service.cli.benchdnn.perf_template import PerfTemplate

_MODES = {"F": "P", "PC": "CP", **{mode: mode for mode in ("B", "C", "CP", "I", "L", "P", "R")}}
OBEYED_OPTIONS = {"engine", "match", "max-ms-per-prb", "mode", "perf-template", "start", "verbose"}


@dataclass(frozen=True)
class Harness:
    """The options in force at one point of a command line."""

    mode: str
    max_ms: float
    match: re.Pattern[str]
    start: int
    verbosity: int
    template: PerfTemplate


@lru_cache(16)
def read_harness(items: tuple[tuple[str, str], ...]) -> Harness:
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
    return Harness(_MODES[mode], max_ms, match, start, verbosity, template)
