"""Where the time in a verbose log went. It reads a stream of any length in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from primd.engine.catalog import describe
from primd.engine.workbench.log_stream import MAX_LINE, LineSplitter
from primd.schemas.errors import Refusal
from primd.schemas.notation import lines, verbose
from primd.schemas.notation.lines import Entry

_MAX_PROBLEMS, _MAX_SKIPPED, _MAX_EXTERNAL, _MAX_WRAPS = 10_000, 1000, 1000, 8
_MAX_TEXT = 16 << 20  # kept for all the problems together
_OTHERS = Entry("", "other", "", "", "", "")
_PLAIN_TIME = re.compile(r"[0-9]{1,15}\.[0-9]+")
_REFERENCE = re.compile(r"(^|[:+_])ref")


@dataclass
class _Tally:
    line: int
    text: str
    count: int = 0
    total_ms: float = 0.0


class _CutLine(NamedTuple):
    """A line that was cut short. A terminal may have wrapped the rest onto the next lines."""

    number: int
    text: str
    wraps: int  # the lines that have been joined to it


class LogAnalysis:
    def __init__(self) -> None:
        self._splitter = LineSplitter()
        self._cut: _CutLine | None = None
        self._problems: dict[Entry, _Tally] = {}
        # The tally and depth of a line seen before, so that it is not parsed again.
        self._by_text: dict[str, tuple[_Tally, int]] = {}
        self._nested_ms: dict[int, float] = {}  # by depth, of lines whose parent is yet to come
        self._external: dict[str, _Tally] = {}
        self._kept = self._skipped_count = 0
        self._skipped: list[dict[str, Any]] = []

    def feed(self, chunk: bytes) -> None:
        for number, line in self._splitter.feed(chunk):
            self._read(number, line)

    def report(self) -> dict[str, Any]:
        for number, line in self._splitter.finish():
            self._read(number, line)
        self._skip_cut_line()
        problems = sorted(
            (_problem(*item) for item in self._problems.items()), key=lambda p: -p["total_ms"]
        )
        total = sum(problem["total_ms"] for problem in problems)
        times, counts = dict[str, float](), Counter[str]()
        for problem in problems:
            times[problem["kind"]] = times.get(problem["kind"], 0) + problem["total_ms"]
            counts[problem["kind"]] += problem["count"]
        reference = sum(problem["total_ms"] for problem in problems if problem["is_reference"])
        return {
            "executions": counts.total(),
            "total_ms": total,
            "reorder_share": times.get("reorder", 0) / (total or 1),
            "reference_share": reference / (total or 1),
            "by_primitive": [
                {"kind": kind, "count": counts[kind], "total_ms": times[kind]}
                for kind in sorted(times, key=times.__getitem__, reverse=True)
            ],
            "problems": problems,
            "external": [
                {"kind": name, "count": x.count, "total_ms": x.total_ms}
                for name, x in sorted(self._external.items(), key=lambda item: -item[1].total_ms)
            ],
            "skipped": self._skipped,
            "skipped_count": self._skipped_count,
        }

    def _read(self, number: int, line: str) -> None:
        before, *records = lines.MARKER.split(lines.cleaned(line))
        if self._cut and not records and self._cut.wraps < _MAX_WRAPS:
            first, text, wraps = self._cut
            self._cut = None
            self._record(first, (text.rstrip() + before.strip())[: 2 * MAX_LINE], wraps + 1)
            return
        for record in records:
            self._skip_cut_line()
            self._record(number, record[:MAX_LINE], 0)

    def _record(self, number: int, text: str, wraps: int) -> None:
        api, operation, rest = lines.operation(text)
        if operation not in ("exec", "exec:external"):
            if not rest.strip() and (
                "exec".startswith(operation) or "primitive".startswith(operation)
            ):
                self._cut = _CutLine(number, text, wraps)  # cut before it said what it was
            return
        if operation == "exec:external" and (kernel := lines.external_kernel(rest)):
            self._count_external(number, *kernel)
            return
        head, _, time = rest.rpartition(",")
        is_plain = _PLAIN_TIME.fullmatch(time)
        if is_plain and (known := self._by_text.get(head)):
            self._count(*known, float(time))
            return
        if (found := lines.split(api, rest)) is None:
            self._cut = _CutLine(number, text, wraps)
            return
        entry, milliseconds, depth = found
        tally = self._problems.get(entry)
        if tally is None:
            if len(self._problems) >= _MAX_PROBLEMS or self._kept > _MAX_TEXT:
                entry = _OTHERS._replace(kind="reorder" if entry.kind == "reorder" else "other")
            tally = self._problems.setdefault(
                entry, _Tally(number, f"onednn_verbose,{text.strip('` ')}")
            )
            self._kept += len(text)
            if is_plain and entry.engine:
                self._by_text[head] = tally, depth
        self._count(tally, depth, milliseconds)

    def _count(self, tally: _Tally, depth: int, milliseconds: float) -> None:
        """A line's time includes that of the nested lines before it, which have been counted."""
        included = self._nested_ms.pop(depth + 1, 0.0)
        if depth:
            self._nested_ms[depth] = self._nested_ms.get(depth, 0.0) + milliseconds
        tally.count += 1
        tally.total_ms += max(milliseconds - included, 0.0)

    def _count_external(self, number: int, name: str, milliseconds: float) -> None:
        """It ran inside the primitive whose line follows, and so adds nothing to the total."""
        has_room = name in self._external or len(self._external) < _MAX_EXTERNAL
        tally = self._external.setdefault(name if has_room else "others", _Tally(number, ""))
        tally.count += 1
        tally.total_ms += milliseconds

    def _skip_cut_line(self) -> None:
        if self._cut:
            self._skipped_count += 1
            if len(self._skipped) < _MAX_SKIPPED:
                why = "the line is cut short, or has no readable time"
                self._skipped.append({"line": self._cut.number, "why": why})
            self._cut = None


def _problem(entry: Entry, tally: _Tally) -> dict[str, Any]:
    spec, why_not = None, f"these are the problems past the first {_MAX_PROBLEMS:,}, added up"
    assumed: list[str] = []
    try:
        if entry.engine:
            document, assumed = verbose.read(entry)
            spec, why_not = describe(document).document, ""
    except Refusal as refusal:
        assumed, why_not = [], refusal.message
    return {
        "line": tally.line,
        "text": tally.text,
        "kind": verbose.kind_of(entry),
        "propagation": entry.propagation,
        "shape": entry.shape,
        "count": tally.count,
        "total_ms": tally.total_ms,
        "impl": entry.impl,
        "is_reference": bool(_REFERENCE.search(entry.impl)),
        "spec": spec,
        "assumed": assumed,
        "why_no_spec": why_not or None,
    }
