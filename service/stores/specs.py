"""Stored primitives: one JSON file each, holding the canonical spec that its id is a hash of."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from primd.engine.ir.problem import id_of
from primd.engine.layout.dtypes import Array
from primd.engine.stores import Stores, still_bound
from primd.schemas.errors import Damaged, NotFound
from primd.schemas.names import is_name
from primd.service.stores.folder import DataFolder, Directory
from primd.service.stores.models import ModelStore, no_model
from primd.service.stores.tensors import TensorStore


class SpecStore:
    def __init__(self, folder: DataFolder, tensors: TensorStore, models: ModelStore) -> None:
        self._folder, self._tensors, self._models = folder, tensors, models
        self._files = Directory(folder, "primitive", ".json")

    def put(self, document: Mapping[str, Any], literals: Mapping[str, Array] = {}) -> None:
        id = id_of(document)
        with suppress(NotFound, Damaged):
            self.get(id)
            if literals:
                self._tensors.put(literals)  # which repairs a damaged one
            return
        text = json.dumps(document, sort_keys=True).encode()
        with self._folder.locked():
            for tensor in set(document.get("constants", {}).values()) - literals.keys():
                self._tensors.require(tensor)  # it may have been deleted during the compile
            self._tensors.put(literals, extra_bytes=len(text))
            self._folder.write(Path(self._files.path(id)), [text])

    def ids(self) -> list[str]:
        return self._files.ids()

    def size(self, id: str) -> int:
        return self._files.stat(id).st_size

    def delete(self, id: str) -> None:
        self._files.delete(id)

    def get(self, id: str) -> dict[str, Any]:
        try:
            document = json.loads(self._files.read(id))
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict) or id_of(document) != id:
            raise Damaged(f"the file of primitive {id} is damaged; create it again to mend it")
        return document

    def delete_tensor(self, tensor: str) -> None:
        """Unless a stored primitive or a model binds it."""
        with self._folder.locked():
            self._tensors.require(tensor)
            for id in self._files.ids():
                with suppress(NotFound, Damaged):
                    if tensor in self.get(id).get("constants", {}).values():
                        raise still_bound(tensor, id)
            self._models.check_unbound(tensor)
            self._tensors.delete(tensor)


def open_folder(root: Path, max_bytes: int) -> Stores:
    folder = DataFolder(root, max_bytes)
    tensors = TensorStore(folder)
    models = ModelStore(
        Directory(folder, "model", ".json", is_name, no_model),
        Directory(folder, "definition", ".json"),
        TensorStore(folder, "weight"),
        tensors,
        changing=partial(folder.locked, "models.lock"),
        binding=folder.locked,
    )
    return Stores(tensors, SpecStore(folder, tensors, models), models)
