"""Where the weights that an ONNX file keeps in other files may come from.

That is the parts of the same form, or else the model's own folder. A model is other people's data,
so no location that it names may lead anywhere else.
"""

import mmap
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from primd.schemas.errors import InvalidArgument, brief
from primd.service.formats.multipart import Part


def from_parts(parts: Sequence[Part], locations: list[str]) -> dict[str, memoryview]:
    """A part's name or its file name is the location, or else the last piece of that."""
    found = {}
    for location in locations:
        path = relative(location)
        namesakes = [x for x in locations if relative(x).name == path.name]
        for wanted in (path, *[PurePosixPath(path.name)] * (len(namesakes) == 1)):
            if matches := [x for x in parts if wanted in map(PurePosixPath, x[:2])]:
                found[location] = matches[0]
                break
        else:
            raise InvalidArgument(
                f"the model keeps weights in the file {brief(location)}, which the form lacks; "
                "add a part with that name or file name"
            )
    for part in parts:
        if not any(part is used for used in found.values()):
            message = f"the model has no use for the part {brief(part.filename or part.name)}"
            raise InvalidArgument(f"{message}; leave it out", field=part.name)
    return {location: part.content for location, part in found.items()}


def beside(model: Path, location: str) -> Path:
    """A hub's cache holds links into one folder of blobs, so the linked model's folder counts."""
    path = Path(os.path.realpath(model.parent / relative(location)))
    if not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise _outside(location)
    if not path.is_file():
        raise InvalidArgument(
            f"the model keeps weights in the file {brief(location)}, which is missing; "
            f"put it in {model.parent.absolute()}"
        )
    return path


def from_folder(model: Path, locations: list[str]) -> dict[str, memoryview]:
    return {location: mapped(beside(model, location)) for location in locations}


def mapped(path: Path) -> memoryview:
    with path.open("rb") as stream:
        if not os.fstat(stream.fileno()).st_size:  # a pipe, or an empty file
            return memoryview(stream.read())
        return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))


def relative(location: str) -> PurePosixPath:
    path = PurePosixPath(location.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not path.name or "\0" in location:
        raise _outside(location)
    return path


def _outside(location: str) -> InvalidArgument:
    return InvalidArgument(
        f"the model keeps weights at {brief(location)}, which is outside its folder; "
        "export it with its external data beside it"
    )
