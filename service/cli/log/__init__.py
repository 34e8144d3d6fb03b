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
from primd.engine.workbench import log_changes
from primd.schemas.errors import InvalidArgument
from primd.schemas.wire import Json
from primd.service.cli.arguments import AsJson, Url
from primd.service.cli.log.changes import print_changes
from primd.service.cli.log.summary import print_summary
from primd.service.cli.progress import progress_display
from primd.service.cli.tables import print_json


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
    if after and replay:
        raise InvalidArgument("--replay is for one log; remove it")
    if not after and threshold is not None:
        raise InvalidArgument("--threshold is for two logs; remove it")
    if after:
        _compare_logs(file, after, top, 5 if threshold is None else threshold, url, as_json)
    else:
        _summarize_log(file, top, replay, url, as_json)


def _summarize_log(file: str, top: int, replay: bool, url: str | None, as_json: bool) -> None:
    with primd.Client(url) as client, progress_display() as progress:
        report = _analyzed(client, file, progress)
        if replay:
            for problem in progress.track(report["problems"], description="replaying"):
                problem |= _replayed(client, problem)
    if as_json:
        print_json(report)
    elif report["executions"] or report["skipped"] or report["external"]:
        print_summary(report, top, replayed=replay)
    else:
        raise _no_executions(file)


def _compare_logs(
    before: str, after: str, top: int, percent: float, url: str | None, as_json: bool
) -> None:
    with primd.Client(url) as client, progress_display() as progress:
        old, new = (_analyzed(client, file, progress) for file in (before, after))
    for file, analysis in ((before, old), (after, new)):
        if not analysis["executions"]:
            raise _no_executions(file)
    report = log_changes.changes(old, new, percent / 100)
    if as_json:
        print_json(report)
    else:
        print_changes(report, top)


def _no_executions(file: str) -> InvalidArgument:
    return InvalidArgument(f"{file} has no exec lines; run the program with ONEDNN_VERBOSE=1")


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
