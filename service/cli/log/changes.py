"""The tables of `primd log BEFORE AFTER`."""

from collections.abc import Callable

from primd.schemas.wire import Json
from primd.service.cli.log.labels import labels
from primd.service.cli.tables import print_table


def print_changes(report: Json, top: int) -> None:
    before, after = report["before"], report["after"]
    names = {"executions": "executions", "total_ms": "total ms", "skipped_count": "lines skipped"}
    print_table(["", "before", "after"], ([x, before[key], after[key]] for key, x in names.items()))
    problems = sorted(report["problems"], key=lambda problem: -abs(problem["added_ms"]))
    labelled = list(zip(problems, labels(problems), strict=True))
    tables = {
        "Slower": [x for x in labelled if x[0]["change"] == "slower"],
        "Faster": [x for x in labelled if x[0]["change"] == "faster"],
        "On another implementation": [x for x in labelled if x[0]["changed_impl"]],
        "Called more or less often": [x for x in labelled if x[0]["changed_count"]],
        "In one log only": [x for x in labelled if x[0]["change"] in ("new", "gone")],
    }
    columns = ["primitive", "shape", "impl", "count", "ms each", "ratio", "ms added"]
    for title, found in tables.items():
        if found:
            shown = f"the first {top} of {len(found):,}" if len(found) > top else len(found)
            print_table(columns, (_row(*x) for x in found[:top]), f"{title}: {shown}")
    same = sum(problem["change"] == "same" for problem in problems)
    print(
        f"The time of a call of {same:,} of the {len(problems):,} problems is within the threshold."
    )


def _row(problem: Json, label: str) -> list[object]:
    def before_and_after(spelling: Callable[[Json], str]) -> str:
        sides = (problem[side] for side in ("before", "after"))
        return " -> ".join(dict.fromkeys(spelling(side) if side else "-" for side in sides))

    return [
        problem["kind"],
        label,
        before_and_after(lambda side: " ".join(side["impls"])),
        before_and_after(lambda side: f"{side['count']:,}"),
        before_and_after(lambda side: f"{side['ms_each']:.4g}"),
        problem["ratio"] and f"{problem['ratio']:.3g}",
        f"{problem['added_ms']:+.4g}",
    ]
