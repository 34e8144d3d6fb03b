"""What several commands read: a spec, tensors by name, and the server to use."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from primd.engine.layout.dtypes import Array
from primd.schemas.errors import InvalidArgument, brief
from primd.service.formats import foreign, json_text, npy, npz

_INLINE = re.compile(r"^\s*\{|(^|\s)--\w|_verbose,")
_SPEC_HELP = (
    "JSON, benchdnn arguments or a verbose line; or a file of one, or - for standard input; "
    "or an ONNX file."
)
SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help=_SPEC_HELP)]
ProblemWords = Annotated[list[str], typer.Argument(metavar="SPEC", help=_SPEC_HELP)]
TensorArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME=FILE.npy...",
        help="The inputs; or FILE.npz, which names its own.",
        show_default=False,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
Url = Annotated[
    str | None, typer.Option(help="A running server. Default: a private, embedded one.")
]


def is_onnx_file(source: str) -> bool:
    """By its suffix, or else by its first bytes."""
    if source.lower().endswith(".onnx") or not os.path.isfile(source):
        return source.lower().endswith(".onnx")
    with open(source, "rb") as stream:
        return foreign.is_onnx(stream.read(foreign.PREFIX_BYTES))


def read_spec(source: str) -> dict[str, Any]:
    if source == "-" or os.path.exists(source) or not _INLINE.search(source):
        text, what = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes(), source
    else:
        text, what = source.encode(errors="replace"), "the spec"
    foreign.refuse(what, text)
    decoded = text.decode(json.detect_encoding(text), "replace")
    if (
        _INLINE.search(decoded)
        and not decoded.lstrip().startswith(("{", "["))
        and not what.endswith(".json")
    ):
        return {"problem": decoded.strip()}
    document = json_text.loads(text, 32, what)
    if not isinstance(document, dict):
        raise InvalidArgument(f"{what} holds {brief(document)}; a spec is a JSON object")
    return document


def read_tensors(assignments: list[str] | None) -> dict[str, Array]:
    tensors: dict[str, Array] = {}
    for assignment in assignments or []:
        found = _read_file(assignment)
        for name in found.keys() & tensors.keys():
            raise InvalidArgument(f"{brief(name)} is given twice; give each input once")
        tensors |= found
    return tensors


def _read_file(assignment: str) -> dict[str, Array]:
    name, separator, path = assignment.partition("=")
    if not separator or os.path.isfile(assignment):
        name, path = "", assignment
    usage = InvalidArgument(f"found {brief(assignment)}; give an input as src=x.npy, or FILE.npz")
    file = Path(path).expanduser()
    if not path or not (name or path.endswith(".npz") or file.is_file()):
        raise usage
    content = file.read_bytes()
    if npz.starts_like(content):
        arrays = npz.Archive(path, content).read()
        return npz.named(name, arrays) if name else arrays
    array = npy.read(path, content)
    if not name:
        raise usage
    return {name: array}
