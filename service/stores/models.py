"""Stored models: an index for each name, a definition for each version, and weights by content.

Writing a name's index is what publishes or deletes a version, so every server sees all or nothing.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from typing import Protocol

from primd.engine.ir.problem import id_of
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array
from primd.engine.stores import Tensors, no_version, still_bound
from primd.schemas.errors import Damaged, NotFound, Refusal, brief
from primd.schemas.wire import Json

Lock = Callable[[], AbstractContextManager[object]]


class Files(Protocol):
    """An unknown id raises `NotFound`."""

    def ids(self) -> list[str]: ...

    def require(self, id: str) -> None: ...

    def read(self, id: str) -> bytes: ...

    def write(self, id: str, content: bytes) -> None:
        """Atomically, within the store's limit."""

    def delete(self, id: str) -> None: ...


class Weights(Tensors, Protocol):
    def delete(self, id: str) -> None: ...


class ModelStore:
    def __init__(
        self,
        indexes: Files,
        definitions: Files,
        weights: Weights,
        tensors: Tensors,
        *,
        changing: Lock,
        binding: Lock,
    ) -> None:
        """`changing` is held while a model is added or deleted. `binding` keeps `tensors`."""
        self._indexes, self._definitions = indexes, definitions
        self._weights, self._tensors = weights, tensors
        self._changing, self._binding = changing, binding

    def names(self) -> list[str]:
        return self._indexes.ids()

    def versions(self, name: str) -> dict[str, str]:
        return dict(_versions_in(name, self._indexes.read(name)))

    def definition(self, id: str) -> Json:
        with suppress(ValueError, RecursionError):
            definition = json.loads(self._definitions.read(id))
            if isinstance(definition, dict) and id_of(definition) == id:
                return definition
        raise Damaged("a file of this model is damaged; load the model again to mend it")

    def require(self, id: str) -> None:
        self._definitions.require(id)

    @contextmanager
    def adding(self, name: str) -> Iterator[None]:
        with self._changing():
            try:
                yield
            except BaseException:
                with suppress(Refusal, OSError):
                    self._collect_garbage()
                raise

    def put_weight(self, array: Array) -> str:
        return self._weights.put({"weight": array})["weight"]

    def publish(self, name: str, definition: Json) -> tuple[str, bool]:
        try:
            index = self._index(name)
        except NotFound:
            index = {"versions": {}, "next": 1}
        id, versions = id_of(definition), index["versions"]
        is_new = id not in list(versions.values())[-1:]
        with self._binding():
            for tensor in definition.get("tensors", ()):
                self._tensors.require(tensor)  # it may have been deleted during the compile
            try:
                self.definition(id)
            except (NotFound, Damaged):
                self._definitions.write(id, json.dumps(definition).encode())
            if is_new:
                versions[str(index["next"])] = id
                index["next"] += 1  # so that a deleted version's number is not used again
                self._indexes.write(name, json.dumps(index).encode())
        return next(reversed(versions)), is_new

    def delete(self, name: str, version: str | None) -> None:
        with self._changing():
            index = {"versions": {}} if version is None else self._index(name)
            if version is not None and not index["versions"].pop(version, None):
                raise no_version(name, version, index["versions"])
            if index["versions"]:
                self._indexes.write(name, json.dumps(index).encode())
            else:
                self._indexes.delete(name)
            self._collect_garbage()

    def check_unbound(self, tensor: str) -> None:
        """The caller holds `binding`."""
        for name in self.names():
            with suppress(NotFound, Damaged):
                for id in set(self.versions(name).values()):
                    if tensor in self.definition(id).get("tensors", ()):
                        raise still_bound(tensor, name, "model")

    def load_weight(self, id: str) -> Constant:
        return self._weights.load(id)

    def opened(self, id: str) -> Constant | None:
        return self._weights.opened(id)

    def deleted_while_mapped(self) -> set[Constant]:
        return self._weights.deleted_while_mapped()

    def _index(self, name: str) -> Json:
        return _parsed_index(name, self._indexes.read(name))

    def _collect_garbage(self) -> None:
        """It also finds what a server left when it was killed. Damage stops it, to lose nothing."""
        with suppress(Damaged, NotFound):
            used = {id for name in self.names() for id in self.versions(name).values()}
            for id in set(self._definitions.ids()) - used:
                self._definitions.delete(id)
            held = {weight for id in used for weight in self.definition(id)["weights"]}
            for id in set(self._weights.ids()) - held:
                self._weights.delete(id)


def no_model(name: str) -> NotFound:
    return NotFound(f"there is no model {brief(name)}; load it with PUT /v1/models/NAME")


@lru_cache(256)
def _versions_in(name: str, text: bytes) -> Mapping[str, str]:
    """Every call reads its model's index, since another server may have changed it."""
    versions: Mapping[str, str] = _parsed_index(name, text)["versions"]
    return versions


def _parsed_index(name: str, text: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        index: Json = json.loads(text)
        if _is_an_index(index):
            return index
    raise Damaged(f"the index of the model {name} is damaged; delete the model, and load it again")


def _is_an_index(found: object) -> bool:
    if not isinstance(found, Mapping) or not isinstance(found.get("next"), int):
        return False
    versions = found.get("versions")
    return (
        isinstance(versions, dict)
        and bool(versions)
        and all(number.isdecimal() and isinstance(id, str) for number, id in versions.items())
    )
