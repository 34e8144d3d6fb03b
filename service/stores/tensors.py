"""Stored tensors: one safetensors file each, named by a hash of its dtype, shape and bytes."""

import hashlib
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

from primd.engine.cancellation import checkpoint
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, DType, aligned_empty
from primd.schemas.errors import Damaged, NotFound, Refusal
from primd.schemas.wire import TensorType, raw
from primd.service.formats import safetensors
from primd.service.stores.folder import DataFolder, Shelf

_MAPPED_FROM = 1 << 20  # a smaller tensor is read, which holds no descriptor and no mapping
_REMEMBERED = 65536
_HASHED_AT_ONCE, _SECONDS_PER_BYTE = 8 << 20, 2e-9
Stamp = tuple[int, int, int]


def tensor_id(array: Array) -> str:
    digest = hashlib.sha256(f"{DType.of(array.dtype)}:{','.join(map(str, array.shape))}:".encode())
    content = raw(array)
    checkpoint(len(content) * _SECONDS_PER_BYTE)
    for start in range(0, len(content), _HASHED_AT_ONCE):
        checkpoint()
        digest.update(content[start : start + _HASHED_AT_ONCE])
    return digest.hexdigest()[:32]


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


class TensorStore:
    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self.shelf = Shelf(folder, "tensor", ".safetensors")
        self._verified: OrderedDict[str, Stamp] = OrderedDict()  # files that matched their hash
        self._open: weakref.WeakValueDictionary[tuple[str, Stamp], Constant] = (
            weakref.WeakValueDictionary()
        )
        self._lock = threading.Lock()

    def put(self, arrays: Mapping[str, Array]) -> dict[str, str]:
        """Ids by name. Uploading again mends a damaged file."""
        ids = {name: tensor_id(array) for name, array in arrays.items()}
        new = {id: arrays[name] for name, id in ids.items() if not self._is_sound(id)}
        headers = {id: safetensors.header("tensor", array) for id, array in new.items()}
        self._folder.reserve(sum(len(headers[id]) + array.nbytes for id, array in new.items()))
        for id, array in new.items():
            self._folder.write(Path(self.shelf.path(id)), [headers[id], raw(array)])
        return ids

    def head(self, id: str) -> TensorType:
        with self._file(id) as stream:
            return self._read_head(id, stream)

    def opened(self, id: str) -> Constant | None:
        """The tensor, if it is in use already and its file has not changed since."""
        return self._open.get((id, _stamp(self.shelf.stat(id))))

    def load(self, id: str) -> Constant:
        """Checks the file against its id, the first time and whenever it has changed."""
        if constant := self.opened(id):
            return constant
        with self._file(id) as stream:
            stamp = _stamp(os.fstat(stream.fileno()))
            head = self._read_head(id, stream)
            if head.nbytes >= _MAPPED_FROM:
                memory = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                array: Array = np.ndarray(head.shape, head.dtype, memory, stream.tell())
            else:
                array = aligned_empty(head.shape, head.dtype)
                stream.readinto(raw(array))  # type: ignore[attr-defined]
        constant = Constant(array, id)
        if self._verified.get(id) != stamp:
            if tensor_id(array) != id:
                raise _damaged(id)
            constant.release_pages()  # hashing touched pages that may never be used
        with self._lock:
            self._verified[id] = stamp
            if len(self._verified) > _REMEMBERED:
                self._verified.popitem(last=False)
            return self._open.setdefault((id, stamp), constant)

    def deleted_while_mapped(self) -> set[Constant]:
        with self._lock:
            mapped = [constant for constant in self._open.values() if constant.borrowed]
        deleted = set()
        for constant in mapped:
            with suppress(NotFound):
                if self.opened(constant.key) is constant:
                    continue
            deleted.add(constant)
        return deleted

    def _is_sound(self, id: str) -> bool:
        try:
            self.load(id)
        except (NotFound, Damaged):
            return False
        return True

    def _file(self, id: str) -> BinaryIO:
        try:
            return open(self.shelf.path(id), "rb")
        except FileNotFoundError:
            raise self.shelf.unknown(id) from None

    def _read_head(self, id: str, stream: BinaryIO) -> TensorType:
        length = safetensors.header_length(stream.read(safetensors.LENGTH_BYTES))
        try:
            (head,) = safetensors.read_header(stream.read(min(length, 4096))).values()
        except (Refusal, ValueError):
            raise _damaged(id) from None
        if stream.tell() + head.nbytes != os.fstat(stream.fileno()).st_size:
            raise _damaged(id)
        return head


def _damaged(id: str) -> Damaged:
    return Damaged(f"the file of tensor {id} is damaged; upload the tensor again to mend it")
