"""Inputs for a model of which only the signature is known: to warm it, check it or load a server.

Nothing says what its integers mean, so their ranges are found by trying them.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from primd.schemas.errors import InvalidArgument
from primd.schemas.wire import DATATYPES, Array, Json, TensorType

Tensors = dict[str, Array]
Run = Callable[[Tensors], Mapping[str, Array]]  # it raises `InvalidArgument` for bad inputs

TOKENS = 16  # the guess at a sequence's length
_INTEGER_BOUNDS = (1000, 8)  # as for token ids, and for small tables; nearly any model takes 2


def usual_size(dims: Sequence[object], dtype: np.dtype[Any], axis: int) -> int:
    """A guess at a free dim, from what such inputs tend to be: images, audio, or else tokens."""
    if axis == 0:
        return 1
    if len(dims) == 4 and not {1, 3}.isdisjoint([dims[1], dims[3]]):
        return 224
    return 16000 if len(dims) == 2 and dtype.kind not in "biu" else TOKENS


def usual_types(inputs: Sequence[Json], sizes: Mapping[str, int] = {}) -> dict[str, TensorType]:
    """For the `inputs` of a model's description. `sizes` has those of any named dims."""
    sizes, types = dict(sizes), {}
    for entry in inputs:
        dims, dtype = entry["dims"], DATATYPES[entry["datatype"]]
        shape = [
            n if isinstance(n, int) else sizes.setdefault(n, usual_size(dims, dtype, axis))
            for axis, n in enumerate(dims)
        ]
        types[entry["name"]] = TensorType(dtype, tuple(shape))
    return types


class Sampler:
    """Finds the most varied data on which the model runs and gives no NaN."""

    def __init__(self, types: Mapping[str, TensorType], run: Run) -> None:
        self._types, self._run = types, run
        self._bounds = {name: 2 for name, x in types.items() if x.dtype.kind in "biu"}
        self._is_positive = False
        if not self._gives_numbers():
            self._is_positive = True  # for a logarithm or a root
        for name in self._bounds:
            if types[name].dtype.kind != "b" and "mask" not in name.lower():
                self._widen(name)

    def inputs(self, seed: int) -> Tensors:
        """Each seed's floats have a scale of their own."""
        random, tensors = np.random.default_rng(seed), {}
        values: Array
        for name, (dtype, shape) in self._types.items():
            if name not in self._bounds:
                scale = np.float32(1.5 ** (seed % 4 - 1))
                values = random.standard_normal(shape, np.float32) * scale
                values = abs(values) + np.float32(0.01) if self._is_positive else values
            elif "mask" in name.lower() and shape:
                kept = random.integers(shape[-1] // 2, shape[-1], (*shape[:-1], 1), endpoint=True)
                values = np.arange(shape[-1]) < np.maximum(kept, 1)
            else:
                values = random.integers(0, self._bounds[name], shape)
            tensors[name] = np.asarray(values).astype(dtype)
        return tensors

    def _widen(self, name: str) -> None:
        for bound in _INTEGER_BOUNDS:
            self._bounds[name] = min(bound, np.iinfo(self._types[name].dtype).max)
            with suppress(InvalidArgument):
                if self._gives_numbers(extreme=name):
                    return
        self._bounds[name] = 2

    def _gives_numbers(self, extreme: str = "") -> bool:
        inputs = self.inputs(0)
        if extreme:
            inputs[extreme].reshape(-1)[:1] = self._bounds[extreme] - 1
        return not has_nan(self._run(inputs))


def has_nan(outputs: Mapping[str, Array]) -> bool:
    return any((x != x).any() for x in outputs.values())
