"""`primd vectors`: inputs for someone else's kernel, and the outputs that it should give."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from primd.schemas.errors import InvalidArgument, Unsupported, printable
from primd.schemas.wire import ACTUAL
from primd.service.cli.arguments import ProblemWords, is_onnx_file, read_spec
from primd.service.cli.sources import Dims, with_dims
from primd.service.cli.tables import print_assumed, print_table
from primd.service.formats import vectors
from primd.service.settings import settings_from_environment


def command(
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

    if any(word.partition("=")[0] == "--url" for word in words):
        raise InvalidArgument("`primd vectors` needs no server; leave out --url")
    source, limits = " ".join(words), settings_from_environment().limits
    if is_onnx_file(source) or (spec := read_spec(source)).keys() & {"constants", "model"}:
        raise Unsupported("every input is generated; give a spec without a model or constants")
    problem = describe(with_dims(spec, dims), {}, limits)
    if problem.alternatives:
        count, first = len(problem.alternatives), problem.alternatives[0]
        raise InvalidArgument(f"that lists {count} problems; give one, such as {first}")
    print_assumed(problem.assumed)
    found = generate(problem, limits, seed, finite=finite)
    manifest = vectors.write(Path(os.path.expanduser(output)), problem, found, seed)
    rows = (
        [entry["bin"], entry["datatype"], entry["shape"], entry["bytes"]]
        for part in vectors.PARTS
        for entry in manifest[part]
    )
    print_table(["file, also as .npy", "datatype", "shape", "bytes"], rows)
    if found.unjudged:
        print(f"{found.unjudged:,} results cannot be judged, as their tolerance admits any value")
    results = " ".join(f"{ACTUAL}{name}=FILE" for name in problem.outputs)
    print(printable(f"To judge an answer: primd verify {shlex.quote(str(output))} {results}"))
