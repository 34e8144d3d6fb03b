"""Where the weights that an ONNX file keeps in other files may come from.

That is the parts of the same form, or else the model's own folder. A model is other people's data,
so no location that it names may lead anywhere else.
"""

import mmap
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from primd.schemas.errors import InvalidArgument, brief
from primd.service.formats.multipart import Part


def from_parts(parts: Sequence[Part], locations: list[str]) -> dict[str, memoryview]:
    """A location's part has it as its name or file name. Its last piece will do, if unique."""
    by_path: dict[PurePosixPath, Part] = {}
    for part in parts:
        for label in (part.name, part.filename):
            by_path.setdefault(PurePosixPath(label), part)
    paths = {location: relative(location) for location in locations}
    namesakes = Counter(path.name for path in paths.values())
    found: dict[str, Part] = {}
    for location, path in paths.items():
        if path not in by_path and namesakes[path.name] == 1:
            path = PurePosixPath(path.name)
        if path not in by_path:
            raise InvalidArgument(
                f"the model keeps weights in the file {brief(location)}, which the form lacks; "
                "add a part with that name or file name"
            )
        found[location] = by_path[path]
    used = {id(part) for part in found.values()}
    for part in parts:
        if id(part) not in used:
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
