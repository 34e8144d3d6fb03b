"""`value[key]` as steps: a slice for each axis that is cut, a reshape, and perhaps a gather."""

import operator
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from primd._arrays import as_array, is_tensor
from primd._dims import Dim, as_dim

if TYPE_CHECKING:
    from primd._value import Value


def indexed(value: "Value", key: Any) -> "Value":
    entries = _one_for_each_axis(key if isinstance(key, tuple) else (key,), value.ndim)
    numbers = [x for x in entries if _is_number(x)]
    tensors = [x for x in entries if not (x is None or isinstance(x, slice) or _is_number(x))]
    if tensors and len(tensors) + len(numbers) > 1:  # NumPy would pair them up
        raise IndexError("a tensor of indices goes only with slices; index in two steps")
    dims: list[Dim] = []
    axis = gathered_axis = 0
    for entry in entries:
        if entry is None:
            dims.append(1)
            continue
        if isinstance(entry, slice):
            value = _sliced(value, axis, entry)
        elif _is_number(entry):
            value = _sliced(value, axis, _slice_of_one(as_dim(entry), axis, value.shape[axis]))
        else:
            gathered_axis = len(dims)
        dims += [] if _is_number(entry) else [value.shape[axis]]
        axis += 1
    if len(dims) != value.ndim or numbers:
        value = value.reshape(dims)
    if not tensors:
        return value
    indices = _indices(tensors[0])
    return value._graph._checked_step("gather", src=value, indices=indices, axis=gathered_axis)


def _is_number(entry: Any) -> bool:
    """A named dim is one too."""
    if isinstance(entry, bool | np.bool_):
        raise IndexError("a truth value is no index; give a number, a slice or None")
    if is_tensor(entry):
        return bool(entry.ndim == 0)
    return isinstance(entry, str | SupportsIndex)


def _one_for_each_axis(key: tuple[Any, ...], rank: int) -> list[Any]:
    """With full slices in place of `...`, or else at the end."""
    ellipses = [position for position, entry in enumerate(key) if entry is ...]
    count = sum(entry is not None for entry in key) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one `...`")
    if count > rank:
        raise IndexError(f"{count} indices are too many for a value of {rank} dims")
    position = ellipses[0] if ellipses else len(key)
    return [*key[:position], *[slice(None)] * (rank - count), *key[position + 1 :]]


def _slice_of_one(index: Dim, axis: int, extent: Dim) -> slice:
    if isinstance(index, str):
        return slice(index, f"({index}) + 1")
    if isinstance(extent, int) and not -extent <= index < extent:
        raise IndexError(f"index {index} is outside axis {axis}, of size {extent}")
    return slice(index, index + 1 or None)


def _sliced(value: "Value", axis: int, part: slice) -> "Value":
    bounds = {"start": part.start, "stop": part.stop}
    options = {name: as_dim(bound) for name, bound in bounds.items() if bound is not None}
    if part.step is not None and part.step != 1:
        options["step"] = operator.index(part.step)
    return (
        value._graph._checked_step("slice", src=value, axis=axis, **options) if options else value
    )


def _indices(given: Any) -> Any:
    if isinstance(given, list | tuple | range | float) or is_tensor(given):
        given = as_array("an index", given if np.size(given) else np.zeros(np.shape(given), int))
        if given.dtype.kind not in "iu":
            raise IndexError(f"indices must be integers, and these are {given.dtype}")
    elif (md := getattr(given, "_known", None)) and not md.dtype.is_integer:
        raise IndexError(f"indices must be s32, and these are {md.dtype}; to mask, use Graph.where")
    return given
