"""What a spec, an id or a model's name stands for, once it has been checked."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from primd.engine.ir.problem import Problem
from primd.engine.layout.buffers import Constant
from primd.schemas.wire import Json

if TYPE_CHECKING:
    from primd.engine.importers.onnx.network import Network


class ModelVersion(NamedTuple):
    name: str
    version: str


@dataclass(slots=True)
class ResolvedSpec:
    problem: Problem[Any]
    literals: Mapping[str, Constant] = field(default_factory=dict)  # by id; the store may lack them
    by_id: bool = False  # whether the caller named a stored primitive, or a model
    model: ModelVersion | None = None
    network: "Network | None" = None  # which gives the steps of an ONNX model, at each shape
    reference: Json | None = None  # as {"model": ..., "dims": ...}, if a model was given dims
    max_batch: int = 0  # the most rows of a model's calls that run as one


class LazyConstants(Mapping[str, Constant]):
    """Loads a tensor only when it is asked for. A model's new shape needs few of its weights."""

    def __init__(self, keys: Collection[str], load: Callable[[str], Constant]) -> None:
        self._keys, self._load = keys, load

    def __getitem__(self, key: str) -> Constant:
        if key not in self._keys:
            raise KeyError(key)
        return self._load(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
