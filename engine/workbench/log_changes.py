"""What changed between the reports of two logs."""

import json
import re
from collections import defaultdict
from typing import Any

from primd.schemas.wire import Json

_LAYOUT = ("tag", "strides", "offset")
_MODES = re.compile(r"attr-(?:fpmath|acc-mode)[^ ,]*")  # which a spec leaves out
_WORDS = re.compile(r"(?:attr-|alg:)[^ ,]*|(?<=[_:])(?:bf16|[fsu][0-9]\w*)(?=:)")  # and dtypes


def changes(before: Json, after: Json, threshold: float) -> Json:
    """Problems in the order of the time that they add. `threshold` is the least relative change."""
    old, new = _by_problem(before), _by_problem(after)
    problems = [_compared(old.get(key), new.get(key), threshold) for key in {**old, **new}]
    return {
        "before": _totals(before),
        "after": _totals(after),
        "problems": sorted(problems, key=lambda problem: -problem["added_ms"]),
    }


def _totals(report: Json) -> Json:
    return {key: report[key] for key in ("executions", "total_ms", "skipped_count")}


def _by_problem(report: Json) -> dict[str, list[Json]]:
    groups = defaultdict(list)
    for problem in report["problems"]:
        groups[_identity(problem)].append(problem)
    return groups


def _identity(problem: Json) -> str:
    """Layouts and a convolution's alg come with the implementation, so they are no part of it."""
    if (spec := problem["spec"]) is None:
        spec = {"kind": "", "shape": problem["shape"], "words": _WORDS.findall(problem["text"])}
    if spec["kind"] != "reorder":
        spec = _without(spec, (*_LAYOUT, *["alg"] * spec["kind"].endswith("convolution")))
    modes = _MODES.findall(problem["text"])
    return json.dumps([problem["kind"], problem["propagation"], modes, spec], sort_keys=True)


def _without(spec: Json, fields: tuple[str, ...]) -> Json:
    def inner(node: Any) -> Any:
        if isinstance(node, list | tuple):
            return [inner(item) for item in node]
        return _without(node, _LAYOUT) if isinstance(node, dict) else node

    return {field: inner(value) for field, value in spec.items() if field not in fields}


def _compared(old: list[Json] | None, new: list[Json] | None, threshold: float) -> Json:
    before, after, (first, *_) = _side(old), _side(new), new or old or []
    found = {"kind": first["kind"], "shape": first["shape"], "text": first["text"]}
    found |= {"before": before, "after": after, "ratio": None}
    found |= {"changed_impl": False, "changed_count": False}
    if not (before and after):
        added = after["total_ms"] if after else -before["total_ms"] if before else 0
        return found | {"change": "new" if after else "gone", "added_ms": added}
    was, now = before["ms_each"], after["ms_each"]
    is_slower, is_faster = now > was * (1 + threshold), was > now * (1 + threshold)
    return found | {
        "change": "slower" if is_slower else "faster" if is_faster else "same",
        "added_ms": after["total_ms"] - before["total_ms"],
        "ratio": now / was if was else None,
        "changed_impl": before["impls"] != after["impls"],
        "changed_count": before["count"] != after["count"],
    }


def _side(group: list[Json] | None) -> Json | None:
    if not group:
        return None
    count, total = (sum(problem[key] for problem in group) for key in ("count", "total_ms"))
    return {
        "line": min(problem["line"] for problem in group),
        "impls": sorted({problem["impl"] for problem in group}),
        "count": count,
        "total_ms": total,
        "ms_each": total / count,
    }
