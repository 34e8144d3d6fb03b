"""What several commands read: a spec, tensors by name, and the server to use."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from engine.core.dtypes import Array
from schemas.errors import InvalidArgument, brief
from service.formats import json_text, npy

_INLINE = re.compile(r"^\s*\{|(^|\s)--\w|_verbose,")
_SPEC_HELP = (
    "JSON, benchdnn arguments or a verbose line; or a file of one, or - for standard input."
)
SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help=_SPEC_HELP)]
ProblemWords = Annotated[list[str], typer.Argument(metavar="SPEC", help=_SPEC_HELP)]
TensorArguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="NAME=FILE.npy...", help="The inputs.", show_default=False),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
Url = Annotated[
    str | None, typer.Option(help="A running server. Default: a private, embedded one.")
]


def read_spec(source: str) -> dict[str, Any]:
    if source == "-" or os.path.exists(source) or not _INLINE.search(source):
        text, what = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes(), source
    else:
        text, what = source.encode(errors="replace"), "the spec"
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
    tensors = {}
    for assignment in assignments or []:
        name, _, path = assignment.partition("=")
        if not path or name in tensors:
            raise InvalidArgument(f"found {assignment!r}; give each input once, as in src=x.npy")
        tensors[name] = npy.read(path, Path(path).expanduser().read_bytes())
    return tensors
