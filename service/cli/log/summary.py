"""The tables of `primd log FILE`."""

from primd.schemas.wire import Json
from primd.service.cli.log.labels import labels
from primd.service.cli.tables import print_pairs, print_table

_COLUMNS = ("line", "primitive", "shape", "impl", "count", "ms", "ms each")


def print_summary(report: Json, top: int, *, replayed: bool) -> None:
    _print_totals(report)
    costliest = report["problems"][:top]
    references = [problem for problem in report["problems"] if problem["is_reference"]][:top]
    _print_problems("The costliest problems", costliest, replayed)
    _print_problems("On ref implementations", references, replayed)
    if external := [list(x.values()) for x in report["external"][:top]]:
        print_table(["kernel", "count", "ms"], external, "Another library's, within those times")
    if remarks := _remarks(costliest, references, report["skipped"][:top]):
        print_table(["line", "remark"], remarks)
    if report["skipped_count"] > top:
        print(f"{report['skipped_count']:,} lines were skipped in all; --json lists more")


def _print_totals(report: Json) -> None:
    print_pairs(
        {
            "executions": report["executions"],
            "total ms": report["total_ms"],
            "in reorders": f"{report['reorder_share']:.1%}",
            "in ref implementations": f"{report['reference_share']:.1%}",
        }
    )
    total = report["total_ms"] or 1
    kinds = ([*x.values(), f"{x['total_ms'] / total:.1%}"] for x in report["by_primitive"])
    print_table(["primitive", "count", "ms", "share"], kinds)


def _print_problems(title: str, problems: list[Json], replayed: bool) -> None:
    rows = []
    for problem, label in zip(problems, labels(problems), strict=True):
        count, ms = problem["count"], problem["total_ms"]
        row = [problem["line"], problem["kind"], label, problem["impl"], count, ms, ms / count]
        rows.append([*row, problem["primd_ms"]] if replayed else row)
    if rows:
        print_table([*_COLUMNS, "primd here, ms each"] if replayed else _COLUMNS, rows, title)


def _remarks(
    costliest: list[Json], references: list[Json], skipped: list[Json]
) -> list[tuple[int, str]]:
    """Each with the number of its line, and in that order."""
    remarks = {(x["line"], f"skipped: {x['why']}") for x in skipped}
    for problem in costliest + references:
        remarks |= {(problem["line"], f"assumed: {text}") for text in problem["assumed"]}
    for problem in costliest:
        if why := problem["why_no_spec"] or problem.get("why_not_replayed"):
            remarks.add((problem["line"], why))
    return sorted(remarks)
