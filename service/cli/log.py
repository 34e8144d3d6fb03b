"""`primd log`: where the time in a oneDNN verbose log went."""

import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

import primd
from primd.engine.workbench.log_changes import changes
from primd.schemas.errors import InvalidArgument
from primd.schemas.wire import Json
from primd.service.cli.arguments import AsJson, Url
from primd.service.cli.log_changes import print_changes
from primd.service.cli.log_labels import labels
from primd.service.cli.progress import progress_display
from primd.service.cli.tables import print_json, print_pairs, print_table


def command(
    file: Annotated[str, typer.Argument(help="The log, or - for standard input.")],
    after: Annotated[str | None, typer.Argument(help="A later log, to see what changed.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many problems to list.")] = 10,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also time each problem on primd.")
    ] = False,
    threshold: Annotated[
        float | None, typer.Option(min=0, help="The least change to list, in percent. Default: 5.")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List a verbose log's costliest problems; or of two logs, which got slower or faster."""
    if replay if after else threshold is not None:
        flag, logs = ("--replay", "one log") if after else ("--threshold", "two logs")
        raise InvalidArgument(f"{flag} is for {logs}; remove it")
    files = [file, after] if after else [file]
    with (
        primd.Client(url) as client,
        progress_display() as progress,
    ):
        report, *later = reports = [_analyzed(client, name, progress) for name in files]
        for problem in (
            progress.track(report["problems"], description="replaying") if replay else ()
        ):
            problem |= _replayed(client, problem)
    for name, each in zip(files, reports, strict=True) if after or not as_json else ():
        if not (each["executions"] or (not after and (each["skipped"] or each["external"]))):
            raise InvalidArgument(
                f"{name} has no exec lines; run the program with ONEDNN_VERBOSE=1"
            )
    if later:
        report = changes(report, later[0], (5 if threshold is None else threshold) / 100)
    if as_json:
        print_json(report)
    elif later:
        print_changes(report, top)
    else:
        _print(report, top, replay)


def _analyzed(client: primd.Client, file: str, progress: Progress) -> Json:
    with tempfile.NamedTemporaryFile() as spool:
        path = Path(file)
        if not path.is_file():  # a pipe has no length, and cannot be read again for a retry
            with nullcontext(sys.stdin.buffer) if file == "-" else path.open("rb") as stream:
                shutil.copyfileobj(stream, spool)
            spool.flush()
            path = Path(spool.name)
        bar = progress.add_task("reading", total=path.stat().st_size)
        return client.analyze_log(path, progress=lambda done: progress.update(bar, completed=done))


def _replayed(client: primd.Client, problem: Json) -> Json:
    if problem["spec"] is None:
        return {"primd_ms": None, "why_not_replayed": problem["why_no_spec"]}
    try:
        return {"primd_ms": client.benchmark(problem["spec"], max_ms=50)["median_ms"]}
    except primd.Error as error:
        if error.status not in (413, 422):
            raise
        return {"primd_ms": None, "why_not_replayed": str(error)}


def _print(report: Json, top: int, replay: bool) -> None:
    total = report["total_ms"] or 1
    shares = {
        "in reorders": report["reorder_share"],
        "in ref implementations": report["reference_share"],
    }
    print_pairs(
        {"executions": report["executions"], "total ms": report["total_ms"]}
        | {k: f"{v:.1%}" for k, v in shares.items()}
    )
    kinds = ([*x.values(), f"{x['total_ms'] / total:.1%}"] for x in report["by_primitive"])
    print_table(["primitive", "count", "ms", "share"], kinds)
    costliest = report["problems"][:top]
    references = [problem for problem in report["problems"] if problem["is_reference"]][:top]
    columns = [
        "line",
        "primitive",
        "shape",
        "impl",
        "count",
        "ms",
        "ms each",
        *["primd here, ms each"] * replay,
    ]
    for title, problems in (
        ("The costliest problems", costliest),
        ("On ref implementations", references),
    ):
        rows = [
            [
                *(p["line"], p["kind"], label, p["impl"], p["count"], p["total_ms"]),
                *(p["total_ms"] / p["count"], *[p.get("primd_ms")] * replay),
            ]
            for p, label in zip(problems, labels(problems), strict=True)
        ]
        if rows:
            print_table(columns, rows, title)
    if external := [list(x.values()) for x in report["external"][:top]]:
        print_table(["kernel", "count", "ms"], external, "Another library's, within those times")
    remarks = {
        (p["line"], f"assumed: {text}") for p in costliest + references for text in p["assumed"]
    }
    remarks |= {
        (p["line"], why)
        for p in costliest
        if (why := p["why_no_spec"] or p.get("why_not_replayed"))
    }
    remarks |= {
        (skipped["line"], f"skipped: {skipped['why']}") for skipped in report["skipped"][:top]
    }
    if remarks:
        print_table(["line", "remark"], sorted(remarks))
    if report["skipped_count"] > top:
        print(f"{report['skipped_count']:,} lines were skipped in all; --json lists more")
