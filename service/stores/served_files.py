"""Models that were named on the command line. They are in memory, in front of the stored ones."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array
from primd.engine.stores import Models
from primd.schemas.errors import InUse, NotFound
from primd.schemas.wire import Json


class WithServedFiles:
    """Models go into `files` until `seal`. From then on, those names cannot be changed."""

    def __init__(self, files: Models, stored: Models) -> None:
        self._files, self._stored, self._target = files, stored, files
        self._served: set[str] = set()

    def seal(self) -> None:
        self._target = self._stored

    def names(self) -> list[str]:
        return sorted({*self._served, *self._stored.names()})

    def versions(self, name: str) -> dict[str, str]:
        return (self._files if name in self._served else self._stored).versions(name)

    def definition(self, id: str) -> Json:
        with suppress(NotFound):
            return self._files.definition(id)
        return self._stored.definition(id)

    def require(self, id: str) -> None:
        try:
            self._files.require(id)
        except NotFound:
            self._stored.require(id)

    @contextmanager
    def adding(self, name: str) -> Iterator[None]:
        self._check_is_stored(name)
        with self._target.adding(name):
            yield

    def put_weight(self, array: Array) -> str:
        return self._target.put_weight(array)

    def publish(self, name: str, definition: Json) -> tuple[str, bool]:
        published = self._target.publish(name, definition)
        self._served = set(self._files.names())
        return published

    def delete(self, name: str, version: str | None) -> None:
        self._check_is_stored(name)
        self._stored.delete(name, version)

    def load_weight(self, id: str) -> Constant:
        with suppress(NotFound):
            return self._files.load_weight(id)
        return self._stored.load_weight(id)

    def opened(self, id: str) -> Constant | None:
        with suppress(NotFound):
            return self._files.opened(id)
        return self._stored.opened(id)

    def deleted_while_mapped(self) -> set[Constant]:
        return self._stored.deleted_while_mapped()

    def _check_is_stored(self, name: str) -> None:
        if name in self._served:
            raise InUse(
                f"the model {name} is a file that `primd serve` was given; "
                "use another name, or restart the server without that file"
            )
