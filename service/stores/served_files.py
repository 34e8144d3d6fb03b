"""Models that come from the server's own files. They are in memory, in front of the stored ones."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array
from primd.engine.stores import Models
from primd.schemas.errors import Busy, InUse, NotFound
from primd.schemas.wire import Json


class Served(NamedTuple):
    versions: dict[str, str]  # the id of each one's definition, oldest first
    failures: dict[str, str]  # why each version that was not loaded is not


class WithServedFiles:
    """A version is first added to `memory`, under any name. `serve` then gives it its own."""

    def __init__(self, memory: Models, stored: Models) -> None:
        self.memory, self._stored = memory, stored
        self._served: Mapping[str, Served] = {}  # replaced whole, as any thread reads it
        self.why_not_ready: str | None = None

    def serve(self, name: str, served: Served | None) -> None:
        others = {other: x for other, x in self._served.items() if other != name}
        self._served = others | ({name: served} if served else {})

    def is_served(self, name: str) -> bool:
        return name in self._served

    def is_stored(self, name: str) -> bool:
        return name in self._stored.names()

    def check_ready(self) -> None:
        if self.why_not_ready:
            raise Busy(self.why_not_ready)

    def failures(self) -> list[Json]:
        """As entries of the repository's index."""
        return [
            {"name": name, "version": version, "state": "UNAVAILABLE", "reason": reason}
            for name, served in sorted(self._served.items())
            for version, reason in served.failures.items()
        ]

    def names(self) -> list[str]:
        served = self._served
        working = [name for name, x in served.items() if x.versions]
        return sorted([*working, *(name for name in self._stored.names() if name not in served)])

    def versions(self, name: str) -> dict[str, str]:
        if (served := self._served.get(name)) is None:
            return self._stored.versions(name)
        if not served.versions:
            *_, reason = served.failures.values()
            raise NotFound(f"the model {name} could not be loaded: {reason}")
        return served.versions

    def definition(self, id: str) -> Json:
        with suppress(NotFound):
            return self.memory.definition(id)
        return self._stored.definition(id)

    def require(self, id: str) -> None:
        try:
            self.memory.require(id)
        except NotFound:
            self._stored.require(id)

    def adding(self, name: str) -> AbstractContextManager[None]:
        self._check_is_stored(name)
        return self._stored.adding(name)

    def put_weight(self, array: Array) -> str:
        return self._stored.put_weight(array)

    def publish(self, name: str, definition: Json) -> tuple[str, bool]:
        return self._stored.publish(name, definition)

    def delete(self, name: str, version: str | None) -> None:
        self._check_is_stored(name)
        self._stored.delete(name, version)

    def load_weight(self, id: str) -> Constant:
        with suppress(NotFound):
            return self.memory.load_weight(id)
        return self._stored.load_weight(id)

    def opened(self, id: str) -> Constant | None:
        with suppress(NotFound):
            return self.memory.opened(id)
        return self._stored.opened(id)

    def deleted_while_mapped(self) -> set[Constant]:
        return self._stored.deleted_while_mapped()

    def _check_is_stored(self, name: str) -> None:
        if name in self._served:
            raise InUse(
                f"the model {name} comes from a file or the model repository that `primd serve` "
                "was given; change it there, or use another name"
            )
