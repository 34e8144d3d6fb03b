"""Stores that touch no disk. A forked child goes on with its own copy of them."""

import json
import mmap
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from primd.engine import forks
from primd.engine.ir.problem import id_of
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, aligned_empty
from primd.engine.stores import MAPPED_BYTES, check_room, not_stored, still_bound, tensor_id
from primd.schemas.wire import TensorType


class _Contents:
    def __init__(self, max_bytes: int) -> None:
        self.tensors: dict[str, Constant] = {}
        self.specs: dict[str, str] = {}
        self.lock = threading.Lock()
        self.used, self._max_bytes = 0, max_bytes
        forks.register(self)

    def after_fork(self) -> None:
        self.lock = threading.Lock()

    def add(self, tensors: Mapping[str, Constant], specs: Mapping[str, str]) -> None:
        """All or none. The caller holds the lock."""
        tensors = {id: x for id, x in tensors.items() if id not in self.tensors}
        size = sum(x.array.nbytes for x in tensors.values())
        size += sum(len(text) for id, text in specs.items() if id not in self.specs)
        check_room(self.used, size, self._max_bytes)
        self.tensors |= tensors
        self.specs |= specs
        self.used += size


class MemoryTensors:
    def __init__(self, contents: _Contents) -> None:
        self._contents = contents

    def put(self, arrays: Mapping[str, Array]) -> dict[str, str]:
        ids = {name: tensor_id(array) for name, array in arrays.items()}
        known = self._contents.tensors
        copies = {id: known.get(id) or _copy(arrays[name], id) for name, id in ids.items()}
        with self._contents.lock:
            self._contents.add(copies, {})
        return ids

    def ids(self) -> list[str]:
        return sorted(self._contents.tensors)

    def load(self, id: str) -> Constant:
        if constant := self._contents.tensors.get(id):
            return constant
        raise not_stored("tensor", id)

    def opened(self, id: str) -> Constant:
        return self.load(id)

    def require(self, id: str) -> None:
        self.load(id)

    def type_of(self, id: str) -> TensorType:
        array = self.load(id).array
        return TensorType(array.dtype, array.shape)

    def deleted_while_mapped(self) -> set[Constant]:
        """None, as only its own session deletes from this store."""
        return set()


class MemorySpecs:
    def __init__(self, contents: _Contents, tensors: MemoryTensors) -> None:
        self._contents, self._tensors = contents, tensors

    def put(self, document: Mapping[str, Any], literals: Mapping[str, Array]) -> None:
        copies = {id: _copy(array, id) for id, array in literals.items()}
        with self._contents.lock:
            for tensor in set(document.get("constants", {}).values()) - literals.keys():
                self._tensors.require(tensor)  # it may have been deleted during the compile
            self._contents.add(copies, {id_of(document): json.dumps(document, sort_keys=True)})

    def ids(self) -> list[str]:
        return sorted(self._contents.specs)

    def size(self, id: str) -> int:
        return len(self._text(id))

    def get(self, id: str) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self._text(id))
        return document

    def delete(self, id: str) -> None:
        with self._contents.lock:
            self._contents.used -= self.size(id)
            del self._contents.specs[id]

    def delete_tensor(self, tensor: str) -> None:
        with self._contents.lock:
            size = self._tensors.load(tensor).array.nbytes
            for id in self.ids():
                if (
                    tensor in self._text(id)
                    and tensor in self.get(id).get("constants", {}).values()
                ):
                    raise still_bound(tensor, id)
            del self._contents.tensors[tensor]
            self._contents.used -= size

    def _text(self, id: str) -> str:
        if text := self._contents.specs.get(id):
            return text
        raise not_stored("primitive", id)


def open_memory(max_bytes: int) -> tuple[MemoryTensors, MemorySpecs]:
    contents = _Contents(max_bytes)
    tensors = MemoryTensors(contents)
    return tensors, MemorySpecs(contents, tensors)


def _copy(array: Array, id: str) -> Constant:
    """A large one is mapped, as a file's is, so that the budget of packed weights is the same."""
    if array.nbytes < MAPPED_BYTES:
        copy = aligned_empty(array.shape, array.dtype)
    else:  # shared, because a private mapping would lose its contents in `release_pages`
        memory = mmap.mmap(-1, array.nbytes, mmap.MAP_SHARED)
        copy = np.ndarray(array.shape, array.dtype, memory)
    copy[...] = array
    copy.flags.writeable = False
    return Constant(copy, id)
