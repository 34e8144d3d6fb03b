from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from primd.schemas.wire import Array, Json


class Result(Mapping[str, Array]):
    """A call's outputs by name, its verbose lines, and what a problem string left open."""

    def __init__(
        self,
        outputs: dict[str, Array],
        verbose: list[str],
        assumed: Iterable[str] = (),
        batch_size: int = 1,
    ) -> None:
        self.batch_size = batch_size  # how many calls ran as one
        self._outputs, self.verbose, self.assumed = outputs, verbose, list(assumed)

    def __getitem__(self, name: str) -> Array:
        try:
            return self._outputs[name]
        except KeyError as error:
            error.add_note(f"the outputs are {list(self._outputs)}")
            raise

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __repr__(self) -> str:
        shapes = (f"{name}: {x.dtype}{list(x.shape)}" for name, x in self._outputs.items())
        return f"Result({', '.join(shapes)})"


@dataclass(frozen=True)
class StoredTensor:
    """A tensor kept on the server. It goes wherever an array does."""

    id: str
    datatype: str
    shape: tuple[int, ...]


def result_of(reply: tuple[Json, dict[str, Array]]) -> Result:
    document, outputs = reply
    batch_size = document.get("parameters", {}).get("batch_size", 1)
    return Result(outputs, document["verbose"], document.get("assumed", ()), batch_size)
