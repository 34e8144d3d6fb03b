"""Stored tensors: one safetensors file each, named by a hash of its dtype, shape and bytes."""

import mmap
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from primd.engine import forks
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, aligned_empty
from primd.engine.stores import MAPPED_BYTES, tensor_id
from primd.schemas.errors import Damaged, NotFound, Refusal
from primd.schemas.wire import TensorType, raw
from primd.service.formats import safetensors
from primd.service.stores.folder import DataFolder, Directory

_MAX_VERIFIED = 65536
FileVersion = tuple[int, int, int]


def _version(status: os.stat_result) -> FileVersion:
    return status.st_ino, status.st_size, status.st_mtime_ns


class TensorStore:
    def __init__(self, folder: DataFolder, noun: str = "tensor") -> None:
        self._folder = folder
        self._files = Directory(folder, noun, ".safetensors")
        self._verified: OrderedDict[str, FileVersion] = OrderedDict()  # they matched their ids
        self._open: weakref.WeakValueDictionary[tuple[str, FileVersion], Constant] = (
            weakref.WeakValueDictionary()
        )
        self._lock = threading.Lock()
        forks.register(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def put(self, arrays: Mapping[str, Array], extra_bytes: int = 0) -> dict[str, str]:
        """Ids by name. Uploading again repairs a damaged file. `extra_bytes` must fit too."""
        ids = {name: tensor_id(array) for name, array in arrays.items()}
        new = {id: arrays[name] for name, id in ids.items() if not self._is_intact(id)}
        headers = {id: safetensors.header("tensor", array) for id, array in new.items()}
        self._folder.reserve(
            extra_bytes + sum(len(headers[id]) + x.nbytes for id, x in new.items())
        )
        for id, array in new.items():
            self._folder.write(Path(self._files.path(id)), [headers[id], raw(array)])
        return ids

    def ids(self) -> list[str]:
        return self._files.ids()

    def require(self, id: str) -> None:
        self._files.stat(id)

    def delete(self, id: str) -> None:
        self._files.delete(id)

    def type_of(self, id: str) -> TensorType:
        with self._file(id) as stream:
            return self._read_type(id, stream)

    def opened(self, id: str) -> Constant | None:
        """The tensor, if it is in use already and its file has not changed since."""
        return self._open.get((id, _version(self._files.stat(id))))

    def load(self, id: str) -> Constant:
        """Checks the file against its id, the first time and whenever it has changed."""
        if constant := self.opened(id):
            return constant
        with self._file(id) as stream:
            version = _version(os.fstat(stream.fileno()))
            found = self._read_type(id, stream)
            if found.nbytes >= MAPPED_BYTES:  # a mapping holds a descriptor
                memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                array: Array = np.ndarray(found.shape, found.dtype, memory, stream.tell())
            else:
                array = aligned_empty(found.shape, found.dtype)
                stream.readinto(raw(array))  # type: ignore[attr-defined]
        constant = Constant(array, id)
        if self._verified.get(id) != version:
            if tensor_id(array) != id:
                raise _damaged(id)
            constant.release_pages()  # hashing touched pages that may never be used
        with self._lock:
            self._verified[id] = version
            if len(self._verified) > _MAX_VERIFIED:
                self._verified.popitem(last=False)
            return self._open.setdefault((id, version), constant)

    def deleted_while_mapped(self) -> set[Constant]:
        with self._lock:
            mapped = [constant for constant in self._open.values() if constant.is_mapped]
        deleted = set()
        for constant in mapped:
            with suppress(NotFound):
                if self.opened(constant.key) is constant:
                    continue
            deleted.add(constant)
        return deleted

    def _is_intact(self, id: str) -> bool:
        try:
            self.load(id)
        except (NotFound, Damaged):
            return False
        return True

    def _file(self, id: str) -> BinaryIO:
        try:
            return open(self._files.path(id), "rb")
        except FileNotFoundError:
            raise self._files.unknown(id) from None

    def _read_type(self, id: str, stream: BinaryIO) -> TensorType:
        length = safetensors.header_length(stream.read(safetensors.LENGTH_BYTES))
        try:
            (found,) = safetensors.read_header(stream.read(min(length, 4096))).values()
        except (Refusal, ValueError):
            raise _damaged(id) from None
        if stream.tell() + found.nbytes != os.fstat(stream.fileno()).st_size:
            raise _damaged(id)
        return found


def _damaged(id: str) -> Damaged:
    return Damaged(f"the file of tensor {id} is damaged; upload the tensor again to mend it")
