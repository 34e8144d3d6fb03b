"""What a session needs of the places that keep tensors, specs and models."""

import hashlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from primd.engine.cancellation import checkpoint
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, DType
from primd.schemas.errors import InUse, NotFound, StoreFull, brief
from primd.schemas.wire import Json, TensorType, raw

MAPPED_BYTES = 1 << 20  # from this size a stored tensor is mapped, and not the engine's memory
_HASHED_AT_ONCE, _SECONDS_PER_BYTE = 8 << 20, 2e-9


class Tensors(Protocol):
    """An unknown id raises `NotFound`. Only `require` and `opened` are sure to be quick."""

    def put(self, arrays: Mapping[str, Array]) -> dict[str, str]:
        """Ids by name. The store keeps copies."""

    def ids(self) -> list[str]: ...

    def require(self, id: str) -> None: ...

    def type_of(self, id: str) -> TensorType: ...

    def opened(self, id: str) -> Constant | None:
        """The tensor, if it is in memory already and still what the store holds."""

    def load(self, id: str) -> Constant: ...

    def deleted_while_mapped(self) -> set[Constant]: ...


class Specs(Protocol):
    """An unknown id raises `NotFound`. Only `size` is sure to be quick."""

    def put(self, document: Mapping[str, Any], literals: Mapping[str, Array]) -> None:
        """Stores `literals`, by id, first: a stored spec never lacks a tensor that it binds."""

    def ids(self) -> list[str]: ...

    def size(self, id: str) -> int: ...

    def get(self, id: str) -> dict[str, Any]: ...

    def delete(self, id: str) -> None: ...

    def delete_tensor(self, tensor: str) -> None:
        """Raises `InUse` if a stored spec or a model binds the tensor."""


class Models(Protocol):
    """A name has numbered versions. Each is a definition, which is JSON and is named by its hash.

    A definition lists the "weights" that it owns, and the stored "tensors" that it binds. An
    unknown name or id raises `NotFound`. Only `versions`, `require` and `opened` are quick.
    """

    def names(self) -> list[str]: ...

    def versions(self, name: str) -> dict[str, str]:
        """The id of each version's definition, oldest first."""

    def definition(self, id: str) -> Json: ...

    def require(self, id: str) -> None: ...

    def adding(self, name: str) -> AbstractContextManager[None]:
        """Encloses `put_weight` and `publish`. After an error, it frees the weights put."""

    def put_weight(self, array: Array) -> str: ...

    def publish(self, name: str, definition: Json) -> tuple[str, bool]:
        """The latest version, and whether it is new."""

    def delete(self, name: str, version: str | None) -> None:
        """One version, or all, with the weights that nothing else holds."""

    def load_weight(self, id: str) -> Constant: ...

    def opened(self, id: str) -> Constant | None:
        """A weight, as `Tensors.opened`."""

    def deleted_while_mapped(self) -> set[Constant]: ...


class Stores(NamedTuple):
    tensors: Tensors
    specs: Specs
    models: Models


def tensor_id(array: Array) -> str:
    digest = hashlib.sha256(
        f"{DType.exactly(array.dtype)}:{','.join(map(str, array.shape))}:".encode()
    )
    content = raw(array)
    checkpoint(len(content) * _SECONDS_PER_BYTE)
    for start in range(0, len(content), _HASHED_AT_ONCE):
        checkpoint()
        digest.update(content[start : start + _HASHED_AT_ONCE])
    return digest.hexdigest()[:32]


def not_stored(noun: str, id: str) -> NotFound:
    return NotFound(f"there is no {noun} {brief(id)}; store it with POST /v1/{noun}s")


def no_version(name: str, version: str, versions: Mapping[str, str]) -> NotFound:
    latest = ", ".join(list(versions)[-20:])
    return NotFound(f"the model {name} has no version {brief(version)}; use one of: {latest}")


def still_bound(tensor: str, holder: str, noun: str = "primitive") -> InUse:
    return InUse(f"{noun} {holder} binds tensor {tensor}; delete the {noun} first")


def check_room(used: int, more: int, max_bytes: int) -> None:
    if used + more > max_bytes:
        raise StoreFull(
            f"the store holds {used:,} of {max_bytes:,} bytes and cannot take {more:,} more; "
            "delete tensors, or raise PRIMD_MAX_STORE_BYTES"
        )
