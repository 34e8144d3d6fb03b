"""Stores that touch no disk. A forked child goes on with its own copy of them."""

import json
import mmap
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from primd.engine import forks
from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import id_of
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, aligned_empty
from primd.engine.stores import MAPPED_BYTES, Stores, check_room, not_stored, still_bound, tensor_id
from primd.schemas.errors import NotFound
from primd.schemas.wire import TensorType
from primd.service.stores.models import ModelStore, no_model

_POLL_SECONDS = 0.02


class _Contents:
    """What the stores share. `lock` is held briefly, and `models_lock` while a model is added."""

    def __init__(self, max_bytes: int) -> None:
        self.used, self._max_bytes = 0, max_bytes
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self.lock, self.models_lock = threading.RLock(), threading.Lock()

    @contextmanager
    def changing_models(self) -> Iterator[None]:
        lock = self.models_lock
        while not lock.acquire(timeout=_POLL_SECONDS):
            checkpoint()
        try:
            yield
        finally:
            lock.release()

    def reserve(self, size: int) -> None:
        """The caller holds the lock."""
        check_room(self.used, size, self._max_bytes)
        self.used += size


class _Files:
    def __init__(self, contents: _Contents, unknown: Callable[[str], NotFound]) -> None:
        self._contents, self._unknown = contents, unknown
        self._files: dict[str, bytes] = {}

    def ids(self) -> list[str]:
        return sorted(self._files)

    def require(self, id: str) -> None:
        self.read(id)

    def read(self, id: str) -> bytes:
        if content := self._files.get(id):
            return content
        raise self._unknown(id)

    def growth(self, id: str, content: bytes) -> int:
        return len(content) - len(self._files.get(id, b""))

    def write(self, id: str, content: bytes) -> None:
        with self._contents.lock:
            self._contents.reserve(self.growth(id, content))
            self._files[id] = content

    def delete(self, id: str) -> None:
        with self._contents.lock:
            self._contents.used -= len(self.read(id))
            del self._files[id]


class MemoryTensors:
    def __init__(self, contents: _Contents) -> None:
        self._contents = contents
        self._tensors: dict[str, Constant] = {}

    def put(self, arrays: Mapping[str, Array]) -> dict[str, str]:
        ids = {name: tensor_id(array) for name, array in arrays.items()}
        self.add(self.copies({id: arrays[name] for name, id in ids.items()}))
        return ids

    def copies(self, arrays: Mapping[str, Array]) -> dict[str, Constant]:
        """For `add`. `arrays` go by id."""
        return {id: self._tensors.get(id) or _copy(array, id) for id, array in arrays.items()}

    def add(self, copies: Mapping[str, Constant], extra_bytes: int = 0) -> None:
        """All or none. `extra_bytes` must fit too."""
        with self._contents.lock:
            new = {id: x for id, x in copies.items() if id not in self._tensors}
            self._contents.reserve(extra_bytes + sum(x.array.nbytes for x in new.values()))
            self._contents.used -= extra_bytes
            self._tensors |= new

    def delete(self, id: str) -> None:
        with self._contents.lock:
            self._contents.used -= self.load(id).array.nbytes
            del self._tensors[id]

    def ids(self) -> list[str]:
        return sorted(self._tensors)

    def load(self, id: str) -> Constant:
        if constant := self._tensors.get(id):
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
    def __init__(self, contents: _Contents, tensors: MemoryTensors, models: ModelStore) -> None:
        self._contents, self._tensors, self._models = contents, tensors, models
        self._files = _Files(contents, partial(not_stored, "primitive"))

    def put(self, document: Mapping[str, Any], literals: Mapping[str, Array]) -> None:
        id, text = id_of(document), json.dumps(document, sort_keys=True).encode()
        copies = self._tensors.copies(literals)
        with self._contents.lock:
            for tensor in set(document.get("constants", {}).values()) - literals.keys():
                self._tensors.require(tensor)  # it may have been deleted during the compile
            self._tensors.add(copies, self._files.growth(id, text))
            self._files.write(id, text)

    def ids(self) -> list[str]:
        return self._files.ids()

    def size(self, id: str) -> int:
        return len(self._files.read(id))

    def get(self, id: str) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self._files.read(id))
        return document

    def delete(self, id: str) -> None:
        self._files.delete(id)

    def delete_tensor(self, tensor: str) -> None:
        with self._contents.lock:
            self._tensors.require(tensor)
            for id in self.ids():
                is_named = tensor.encode() in self._files.read(id)
                if is_named and tensor in self.get(id).get("constants", {}).values():
                    raise still_bound(tensor, id)
            self._models.check_unbound(tensor)
            self._tensors.delete(tensor)


def open_memory(max_bytes: int) -> Stores:
    contents = _Contents(max_bytes)
    tensors = MemoryTensors(contents)
    models = ModelStore(
        _Files(contents, no_model),
        _Files(contents, no_model),
        MemoryTensors(contents),
        tensors,
        changing=contents.changing_models,
        binding=lambda: contents.lock,
    )
    return Stores(tensors, MemorySpecs(contents, tensors, models), models)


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
