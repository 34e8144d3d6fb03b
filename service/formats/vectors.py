"""A folder of test vectors: each tensor as raw bytes and as .npy, and a manifest of them."""

import itertools
import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import quote

import numpy as np
from pydantic import AfterValidator, BaseModel, NonNegativeInt, ValidationError

from primd.engine.ir.problem import Problem, wire_name
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.wire import ACTUAL, DATATYPE_OF, DATATYPES, Array, Json, framed
from primd.service.formats import npy

if TYPE_CHECKING:
    from primd.engine.workbench.vectors import Vectors

MANIFEST, PARTS = "manifest.json", ("inputs", "expected", "tolerances")
_FORMAT = "primd vectors 1"
_F8_HEADER = re.compile(npy.MAGIC + rb"[\s\S]{4}\{'descr': '.[Vf]1', 'fortran_order': False.*\n")


def _known(datatype: str) -> str:
    if datatype not in DATATYPES:
        raise ValueError("there is no such datatype")
    return datatype


class _Entry(BaseModel):
    name: str
    datatype: Annotated[str, AfterValidator(_known)]
    shape: list[NonNegativeInt]
    bin: str

    def from_bytes(self, path: str, content: bytes) -> Array:
        dtype = np.dtype(DATATYPES[self.datatype])
        if len(content) != (size := math.prod(self.shape) * dtype.itemsize):
            raise InvalidArgument(
                f"{path} has {len(content):,} bytes, but {self.name} is {self.datatype} "
                f"{self.shape}, which takes {size:,}; write the whole buffer, and nothing else"
            )
        return np.frombuffer(content, dtype).reshape(self.shape)


class _Manifest(BaseModel):
    format: Literal["primd vectors 1"]
    spec: dict[str, Any]
    inputs: list[_Entry]
    expected: list[_Entry]


def write(folder: Path, problem: Problem[Any], vectors: "Vectors", seed: int) -> Json:
    """Returns the manifest. It replaces earlier vectors, and nothing else."""
    if any((folder / name).exists() for name in (MANIFEST, *PARTS)):
        try:
            earlier = Folder(folder)
        except InvalidArgument:
            message = f"{folder} has other files where the vectors would go; name a new folder"
            raise InvalidArgument(message) from None
        earlier.remove_tensors()
    mds = {wire_name(name): md for name, md in problem.inputs.items()} | dict(problem.outputs)

    def entry(part: str, name: str, array: Array) -> Json:
        stem = _stem(part, name)
        layout = {} if part == "tolerances" else {"md": mds[name].to_json()}
        return {
            "name": name,
            "datatype": DATATYPE_OF[array.dtype],
            "shape": list(array.shape),
            "bytes": array.nbytes,
            **layout,
            "bin": f"{stem}.bin",
            "npy": f"{stem}.npy",
        }

    manifest: Json = {"format": _FORMAT, "seed": seed, "spec": problem.document}
    manifest |= {part: [entry(part, *x) for x in getattr(vectors, part).items()] for part in PARTS}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    for part in PARTS:
        (folder / part).mkdir(exist_ok=True)
        for listed, array in zip(manifest[part], getattr(vectors, part).values(), strict=True):
            for key, header in (("bin", b""), ("npy", npy.header(array))):
                with (folder / listed[key]).open("wb") as stream:
                    stream.writelines(framed(header, [array]))
    return manifest


class Folder:
    def __init__(self, path: Path) -> None:
        self._path, file = path, path / MANIFEST
        try:
            self._manifest = _Manifest.model_validate(json.loads(file.read_bytes()))
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            why = f"{place}: {first['msg']}" if place else "it is no JSON object"
            raise _no_vectors(file, why) from None
        except (OSError, ValueError, RecursionError) as error:
            raise _no_vectors(file, getattr(error, "strerror", str(error))) from None
        self.spec, self.outputs = self._manifest.spec, [x.name for x in self._manifest.expected]

    def remove_tensors(self) -> None:
        """Those that `write` made for this manifest."""
        listed = (self._manifest.inputs, self._manifest.expected, self._manifest.expected)
        for part, entries in zip(PARTS, listed, strict=True):
            for entry, suffix in itertools.product(entries, ("bin", "npy")):
                (self._path / f"{_stem(part, entry.name)}.{suffix}").unlink(missing_ok=True)

    def inputs(self) -> dict[str, Array]:
        """From the raw files, which are what a kernel reads."""
        files = ((x, self._path / x.bin) for x in self._manifest.inputs)
        return {x.name: x.from_bytes(str(file), file.read_bytes()) for x, file in files}

    def result(self, name: str, path: str, content: bytes) -> Array:
        """A file that is given as `name`, which may be .npy or raw."""
        entries = {ACTUAL + entry.name: entry for entry in self._manifest.expected}
        if name not in entries:
            hint = suggestion(ACTUAL + name.removeprefix(ACTUAL), entries)
            raise InvalidArgument(f"found {brief(name or path)}, not a result's name; {hint}")
        if header := _F8_HEADER.match(content):  # which does not say which f8 it is
            return entries[name].from_bytes(path, content[header.end() :])
        if content.startswith(npy.MAGIC):
            return npy.read(path, content)
        return entries[name].from_bytes(path, content)


def _stem(part: str, name: str) -> str:
    return f"{part}/{quote(name, safe='')}"


def _no_vectors(file: Path, why: str) -> InvalidArgument:
    return InvalidArgument(f"{file} is no manifest of vectors ({why}); write them to a new folder")
