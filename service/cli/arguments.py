"""What several commands read: a spec, tensors by name, and the server to use."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from primd.engine.layout.dtypes import Array
from primd.schemas.errors import InvalidArgument, brief
from primd.service.formats import foreign, json_text, npy, npz

LOCAL_URL = "http://127.0.0.1:8000"  # where `primd serve` listens by default
_INLINE = re.compile(r"^\s*\{|(^|\s)--\w|_verbose,")
_TENSOR = re.compile(r"=|\.np[yz]$")
_SPEC_HELP = (
    "JSON, benchdnn arguments or a verbose line; or a file of one, or - for standard input; "
    "or an ONNX file."
)
ProblemWords = Annotated[list[str], typer.Argument(metavar="SPEC", help=_SPEC_HELP)]
ProblemAndTensors = Annotated[
    list[str],
    typer.Argument(
        metavar="SPEC [NAME=FILE.npy...]",
        help=f"{_SPEC_HELP} Then the inputs; or FILE.npz, which names its own.",
    ),
]
Reader = Callable[[str, str, bytes], Array]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
MaxMs = Annotated[float, typer.Option(help="How long to time each problem.")]
Url = Annotated[
    str | None, typer.Option(help="A running server. Default: a private, embedded one.")
]


def is_inline(source: str) -> bool:
    """Whether it reads as a spec itself, and not as a file's name."""
    return bool(_INLINE.search(source))


def is_onnx_file(source: str) -> bool:
    """By its suffix, or else by its first bytes."""
    if source.lower().endswith(".onnx"):
        return True
    if not os.path.isfile(source):
        return False
    with open(source, "rb") as stream:
        return foreign.is_onnx(stream.read(foreign.PREFIX_BYTES))


def split_tensors(words: list[str]) -> tuple[str, list[str]]:
    """The spec, which may be several unquoted words, and the words that name tensors."""
    is_one_word = words[0] == "-" or words[0].lstrip().startswith("{") or os.path.exists(words[0])
    if is_one_word or not _INLINE.search(" ".join(words)):
        return words[0], words[1:]
    tensors = [x for x in words[1:] if not x.startswith("-") and _TENSOR.search(x)]
    return " ".join(word for word in words if word not in tensors), tensors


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


def _from_npy(name: str, path: str, content: bytes) -> Array:
    return npy.read(path, content)


def read_tensors(assignments: list[str], read: Reader = _from_npy) -> dict[str, Array]:
    """`read` gets the name, the path and the content of each file that is no .npz."""
    tensors: dict[str, Array] = {}
    for assignment in assignments:
        found = _read_file(assignment, read)
        if repeated := found.keys() & tensors.keys():
            raise InvalidArgument(f"{brief(min(repeated))} is given twice; give each input once")
        tensors |= found
    return tensors


def _read_file(assignment: str, read: Reader) -> dict[str, Array]:
    name, separator, path = assignment.partition("=")
    if not separator or os.path.isfile(assignment):
        name, path = "", assignment
    usage = InvalidArgument(f"found {brief(assignment)}; give an input as src=x.npy, or FILE.npz")
    file = Path(os.path.expanduser(path))
    if not path or not (name or path.endswith(".npz") or file.is_file()):
        raise usage
    content = file.read_bytes()
    if npz.starts_like(content):
        arrays = npz.Archive(path, content).read()
        return npz.named(name, arrays) if name else arrays
    array = read(name, path, content)
    if not name:
        raise usage
    return {name: array}
