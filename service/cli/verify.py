"""`primd vectors` and `verify`: inputs for someone else's kernel, and a verdict on its answer."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

import primd
from primd.schemas.errors import InvalidArgument, Unsupported, brief, printable
from primd.schemas.wire import ACTUAL, Json
from primd.service.cli.arguments import (
    AsJson,
    ProblemAndTensors,
    ProblemWords,
    Url,
    is_inline,
    is_onnx_file,
    read_spec,
    read_tensors,
    split_tensors,
)
from primd.service.cli.sources import Dims, opened_spec, with_dims
from primd.service.cli.tables import print_assumed, print_json, print_table
from primd.service.formats import vectors as folders
from primd.service.settings import settings_from_environment


def vectors(
    words: ProblemWords,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Made if need be.")],
    seed: Annotated[int, typer.Option(min=0)] = 0,
    finite: Annotated[
        bool, typer.Option("--finite", help="No NaN, infinity, subnormal or huge input.")
    ] = False,
    dims: Dims = None,
) -> None:
    """Write seeded inputs, the reference's outputs and their tolerances, as .npy and raw bytes."""
    from primd.engine.catalog import describe  # late, because Numba takes a second to load
    from primd.engine.workbench.vectors import generate

    source, limits = " ".join(words), settings_from_environment().limits
    if is_onnx_file(source) or (spec := read_spec(source)).keys() & {"constants", "model"}:
        raise Unsupported("every input is generated; give a spec without a model or constants")
    problem = describe(with_dims(spec, dims), {}, limits)
    if problem.alternatives:
        count, first = len(problem.alternatives), problem.alternatives[0]
        raise InvalidArgument(f"that lists {count} problems; give one, such as {first}")
    print_assumed(problem.assumed)
    found = generate(problem, limits, seed, finite=finite)
    manifest = folders.write(output.expanduser(), problem, found, seed)
    rows = (
        [entry["bin"], entry["datatype"], entry["shape"], entry["bytes"]]
        for part in folders.PARTS
        for entry in manifest[part]
    )
    print_table(["file, also as .npy", "datatype", "shape", "bytes"], rows)
    if found.unjudged:
        print(f"{found.unjudged:,} results cannot be judged, as their tolerance admits any value")
    results = " ".join(f"{ACTUAL}{name}=FILE" for name in problem.outputs)
    print(printable(f"To judge an answer: primd verify {shlex.quote(str(output))} {results}"))


def verify(words: ProblemAndTensors, url: Url = None, as_json: AsJson = False) -> None:
    """Judge your own result, actual.dst=FILE.npy, by float64. Exits with 1 unless right.

    SPEC may be a folder from `primd vectors`. It has the inputs, and FILE may then be raw bytes.
    """
    source, assignments = split_tensors(words)
    path = Path(source.removesuffix(folders.MANIFEST))
    folder = folders.Folder(path) if os.path.isdir(path) else None
    if not (folder or source == "-" or is_inline(source) or os.path.exists(source)):
        raise InvalidArgument(f"there is no file or folder {brief(source)}")
    given = read_tensors(assignments, folder.result) if folder else read_tensors(assignments)
    actual = {x.removeprefix(ACTUAL): y for x, y in given.items() if x.startswith(ACTUAL)}
    inputs = {name: x for name, x in given.items() if not name.startswith(ACTUAL)}
    for name in inputs if folder else ():
        raise InvalidArgument(
            f"the folder has the inputs; for a result, write {brief(ACTUAL + name)}"
        )
    with primd.Client(url) as client:
        if folder:
            report = client.verify(folder.spec, folder.inputs(), actual=actual)
        else:
            with opened_spec(client, source) as document:
                report = client.verify(document, inputs, actual=actual)
    print_assumed(report.get("assumed", ()))
    if as_json:
        print_json(report)
    for name, verdict in () if as_json else report["outputs"].items():
        _print_verdict(name, verdict)
    if folder and (left_out := [name for name in folder.outputs if name not in actual]):
        print(printable(f"not given, and so not judged: {', '.join(left_out)}"), file=sys.stderr)
    raise typer.Exit(int(not report["ok"]))


def _print_verdict(name: str, verdict: Json) -> None:
    padding = verdict.get("nonzero_padding", 0)
    counts = {
        "wrong": (wrong := verdict["mismatches"] - padding),
        "unjudged, as their tolerance admits any value": verdict.get("unjudged"),
    }
    found = [f"{n:,} of {verdict['elements']:,} {what}" for what, n in counts.items() if n]
    found += [f"{padding:,} elements of block padding are not zero"] * bool(padding)
    outcome, largest = " and ".join(found) or "right", float(verdict["max_abs_error"])
    print(f"{printable(name)}: {outcome}; the largest error is {largest:.3g}")
    if wrong:
        rows = (
            [x["index"], *(f"{float(x[k]):.8g}" for k in ("actual", "expected")), x["tolerance"]]
            for x in verdict["worst"]
        )
        print_table(["index", "actual", "expected", "tolerance"], rows)
