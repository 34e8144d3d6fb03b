"""`primd verify`: a verdict on the answer of someone else's kernel."""

import os
import sys
from pathlib import Path

import typer

import primd
from primd.schemas.errors import InvalidArgument, brief, printable
from primd.schemas.wire import ACTUAL, Json
from primd.service.cli.arguments import (
    AsJson,
    ProblemAndTensors,
    Url,
    is_inline,
    read_tensors,
    split_tensors,
)
from primd.service.cli.sources import opened_spec
from primd.service.cli.tables import print_assumed, print_json, print_table
from primd.service.formats import vectors


def command(words: ProblemAndTensors, url: Url = None, as_json: AsJson = False) -> None:
    """Judge your own result, actual.dst=FILE.npy, by float64. Exits with 1 unless right.

    SPEC may be a folder from `primd vectors`. It has the inputs, and FILE may then be raw bytes.
    """
    source, assignments = split_tensors(words)
    path = Path(source.removesuffix(vectors.MANIFEST))
    folder = vectors.Folder(path) if os.path.isdir(path) else None
    if not (folder or source == "-" or is_inline(source) or os.path.exists(source)):
        raise InvalidArgument(f"there is no file or folder {brief(source)}")
    given = read_tensors(assignments, folder.result) if folder else read_tensors(assignments)
    actual = {name.removeprefix(ACTUAL): x for name, x in given.items() if name.startswith(ACTUAL)}
    inputs = {name: x for name, x in given.items() if not name.startswith(ACTUAL)}
    if folder and inputs:
        meant = ACTUAL + next(iter(inputs))
        raise InvalidArgument(f"the folder has the inputs; for a result, write {brief(meant)}")
    with primd.Client(url) as client:
        if folder:
            report = client.verify(folder.spec, folder.inputs(), actual=actual)
        else:
            with opened_spec(client, source) as document:
                report = client.verify(document, inputs, actual=actual)
    print_assumed(report.get("assumed", ()))
    if as_json:
        print_json(report)
    else:
        for name, verdict in report["outputs"].items():
            _print_verdict(name, verdict)
    if folder and (left_out := [name for name in folder.outputs if name not in actual]):
        print(printable(f"not given, and so not judged: {', '.join(left_out)}"), file=sys.stderr)
    raise typer.Exit(int(not report["ok"]))


def _print_verdict(name: str, verdict: Json) -> None:
    padding = verdict.get("nonzero_padding", 0)
    wrong, unjudged = verdict["mismatches"] - padding, verdict.get("unjudged")
    counts = {"wrong": wrong, "unjudged, as their tolerance admits any value": unjudged}
    found = [f"{n:,} of {verdict['elements']:,} {what}" for what, n in counts.items() if n]
    if padding:
        found.append(f"{padding:,} elements of block padding are not zero")
    outcome, largest = " and ".join(found) or "right", float(verdict["max_abs_error"])
    print(f"{printable(name)}: {outcome}; the largest error is {largest:.3g}")
    if wrong:
        rows = (
            [x["index"], *(f"{float(x[k]):.8g}" for k in ("actual", "expected")), x["tolerance"]]
            for x in verdict["worst"]
        )
        print_table(["index", "actual", "expected", "tolerance"], rows)
