"""`primd run`: one execution, from files to files."""

import os
from typing import Annotated

import typer

import primd
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, printable
from primd.schemas.wire import framed
from primd.service.cli.arguments import ProblemAndTensors, Url, read_tensors, split_tensors
from primd.service.cli.sources import opened_spec
from primd.service.cli.tables import print_assumed
from primd.service.formats import npy

Outputs = Annotated[
    list[str] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="[NAME=]FILE.npy",
        help="Where to write an output, by default the first. Without any, outputs are printed.",
    ),
]


def command(
    words: ProblemAndTensors,
    outputs: Outputs = None,
    url: Url = None,
    verbose: Annotated[str, typer.Option(help="none, profile, dispatch, all, ...")] = "profile",
) -> None:
    """Run a spec or an ONNX file on .npy files. Descriptors left out are the files' own."""
    spec, inputs = split_tensors(words)
    tensors = read_tensors(inputs)
    with primd.Client(url, verbose=verbose) as client, opened_spec(client, spec) as document:
        result = client.execute(document, tensors)
    print_assumed(result.assumed)
    for line in result.verbose:
        print(printable(line))
    if not outputs:
        for name, array in result.items():
            print(f"{printable(name)}: {array.dtype} {list(array.shape)}\n{array}")
        return
    for assignment in outputs:
        name, separator, path = assignment.partition("=")
        if not separator or "/" in name:
            name, path = next(iter(result)), assignment
        if name not in result:
            raise InvalidArgument(f"there is no output {name!r}; {suggestion(name, result)}")
        with open(os.path.expanduser(path), "wb") as stream:
            stream.writelines(framed(npy.header(result[name]), [result[name]]))
