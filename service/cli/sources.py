"""A command's SPEC, which may be an ONNX file. That is loaded for as long as the command runs."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import primd
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.names import name_from
from primd.service.cli.arguments import is_onnx_file, read_spec
from primd.service.cli.models import load_with_progress

Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="The size of a model's or a graph's free dim."),
]


@contextmanager
def opened_spec(
    client: primd.Client, source: str, dims: list[str] | None = None
) -> Iterator[dict[str, Any]]:
    if not is_onnx_file(source):
        yield with_dims(read_spec(source), dims)
        return
    name = f"{name_from(Path(source).stem)}.{secrets.token_hex(3)}"  # the server may be shared
    reference = with_dims({"model": name}, dims)
    model = load_with_progress(client, name, Path(source), exact=False)
    try:
        yield reference
    finally:
        model.delete()


def with_dims(spec: dict[str, Any], dims: list[str] | None) -> dict[str, Any]:
    if not (sizes := read_dims(dims)):
        return spec
    own = spec.get("dims") or {}
    if not isinstance(own, dict):  # as a reshape's are not
        raise InvalidArgument(
            f"the spec's dims are {brief(own)}, not sizes by name; leave out --dim"
        )
    return {**spec, "dims": own | sizes}


def read_dims(dims: list[str] | None) -> dict[str, int]:
    return dict(_size(text) for group in dims or () for text in group.split(","))


def _size(text: str) -> tuple[str, int]:
    name, _, size = (word.strip() for word in text.rpartition("="))
    if not (name and size.isascii() and size.isdecimal()):
        raise InvalidArgument(f"found --dim {brief(text)}; give a name and a size, as in batch=8")
    return name, int(size)
