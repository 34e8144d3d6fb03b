"""NumPy's `.npz` archives, compressed or not: a zip of `.npy` files."""

import io
import zipfile
import zlib

from primd.engine.layout.dtypes import Array
from primd.schemas.errors import OverLimit, Unreadable, brief
from primd.service.formats import fields, foreign, npy
from primd.service.formats.spool import Spool

_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # the second is an empty archive
_STEP = 1 << 20
_MAX_DIRECTORY_BYTES = 4 << 20
# What zipfile raises for a damaged or encrypted archive.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


def starts_like(content: bytes | memoryview) -> bool:
    return bytes(content[:4]) in _MAGIC


class _File(io.RawIOBase):
    """A file over memory, which BytesIO would copy."""

    def __init__(self, content: bytes | memoryview) -> None:
        self._content, self._position = content, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._content)}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        # zipfile reads the directory in one call, and makes an object of each entry, however many.
        if size > _MAX_DIRECTORY_BYTES:
            raise OverLimit("the archive lists too many files; split it into several")
        data = bytes(self._content[self._position : None if size < 0 else self._position + size])
        self._position += len(data)
        return data


class Archive:
    """Opening one inflates nothing, so `len` and `nbytes` can be held to limits before `read`."""

    def __init__(self, what: str, content: bytes | memoryview, field: str | None = None) -> None:
        foreign.refuse(what, content, field)
        self._what, self._field = what, field
        try:
            self._zip = zipfile.ZipFile(_File(content))
        except _ZIP_ERRORS as error:
            raise self._damaged(error) from None
        self._members = [member for member in self._zip.infolist() if not _is_metadata(member)]
        self.nbytes = sum(member.file_size for member in self._members)
        for member in self._members:
            # zipfile inflates the other methods with no bound on their output.
            bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not (bounded and member.filename.endswith(".npy")):
                raise Unreadable(
                    f"{what} is a zip archive whose {brief(member.filename)} is not as in a .npz "
                    "file; write it with numpy.savez",
                    field=field,
                )

    def __len__(self) -> int:
        return len(self._members)

    def read(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for member in self._members:
            name, spool = member.filename.removesuffix(".npy"), Spool()
            if name in arrays:
                raise fields.sent_twice(name)
            try:
                with self._zip.open(member) as stream:
                    while piece := stream.read(_STEP):
                        spool.write(piece)
            except _ZIP_ERRORS as error:
                raise self._damaged(error) from None
            arrays[name] = npy.read(name, spool.content())
        return arrays

    def _damaged(self, error: Exception) -> Unreadable:
        return Unreadable(
            f"{self._what} is a damaged .npz file ({brief(str(error))}); send all of it, as binary",
            field=self._field,
        )


def _is_metadata(member: zipfile.ZipInfo) -> bool:
    return member.filename.endswith("/") or member.filename.startswith("__MACOSX/")


def named(name: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Under `name`, a lone array takes that name. Several, or any under `inputs`, keep theirs."""
    return {name: next(iter(arrays.values()))} if len(arrays) == 1 and name != "inputs" else arrays
