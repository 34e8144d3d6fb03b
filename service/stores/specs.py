"""Stored primitives: one JSON file each, holding the canonical spec that its id is a hash of."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from primd.engine.ir.problem import id_of
from primd.schemas.errors import Damaged, InUse, NotFound
from primd.service.stores.folder import DataFolder, Shelf
from primd.service.stores.tensors import TensorStore


class SpecStore:
    def __init__(self, folder: DataFolder, tensors: TensorStore) -> None:
        self._folder, self._tensors = folder, tensors
        self.shelf = Shelf(folder, "primitive", ".json")

    def put(self, document: Mapping[str, Any]) -> None:
        id = id_of(document)
        with suppress(NotFound, Damaged):
            self.get(id)
            return
        text = json.dumps(document, sort_keys=True).encode()
        with self._folder.locked():
            for tensor in document.get("constants", {}).values():
                self._tensors.shelf.stat(tensor)  # it may have been deleted during the compile
            self._folder.reserve(len(text))
            self._folder.write(Path(self.shelf.path(id)), [text])

    def get(self, id: str) -> dict[str, Any]:
        try:
            document = json.loads(Path(self.shelf.path(id)).read_bytes())
        except FileNotFoundError:
            raise self.shelf.unknown(id) from None
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict) or id_of(document) != id:
            raise Damaged(f"the file of primitive {id} is damaged; create it again to mend it")
        return document

    def delete_tensor(self, tensor: str) -> None:
        """Unless a stored primitive binds it."""
        with self._folder.locked():
            self._tensors.shelf.stat(tensor)
            for id in self.shelf.ids():
                with suppress(NotFound, Damaged):
                    if tensor in self.get(id).get("constants", {}).values():
                        raise InUse(
                            f"primitive {id} binds tensor {tensor}; delete the primitive first"
                        )
            self._tensors.shelf.delete(tensor)
