"""The size of each named dim, as a call's tensors give it."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from primd.engine.ir.payloads import expected_inputs
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Dims
from primd.schemas.errors import InvalidArgument, Refusal
from primd.schemas.wire import Array, TensorType

Inputs = Mapping[str, TensorType | Array]  # only their dtypes and shapes are read


def sizes_of(problem: Problem[Any], inputs: Inputs) -> Dims:
    """In the order of `problem.dim_names`."""
    if inputs.keys() != problem.free_inputs.keys():
        expected_inputs(problem, inputs)
    found: dict[str, tuple[int, str]] = {}  # the size, and the input that gave it
    reshaped = {}
    for name, declared in problem.named_shapes.items():
        shape = inputs[name].shape
        if len(shape) != len(declared) or not _fits(shape, declared):
            reshaped[name] = declared
            continue
        for dim, size in zip(declared, shape, strict=True):
            if isinstance(dim, str) and found.setdefault(dim, (size, name))[0] != size:
                raise InvalidArgument(
                    f"{name} has shape {list(shape)}, so {dim} is {size}, but it is "
                    f"{found[dim][0]} in {found[dim][1]}; make them equal",
                    field=name,
                )
    for name, declared in reshaped.items():
        found |= _from_count(name, inputs[name].shape, declared, found)
    return tuple(found[dim][0] for dim in problem.dim_names)


def needs_sizes(problem: Problem[Any]) -> InvalidArgument:
    """For work on a problem that has no tensors to size its named dims."""
    example = json.dumps(dict.fromkeys(problem.dim_names, 1))
    message = f'this needs sizes for the named dims; add them to the spec, as in "dims": {example}'
    return InvalidArgument(message, field="dims")


def at_these_sizes(refusal: Refusal, sizes: Iterable[tuple[str, int]]) -> Refusal:
    """The same refusal, saying which size each named dim had."""
    given = ", ".join(f"{name} = {size}" for name, size in dict.fromkeys(sizes))
    return type(refusal)(f"with {given}: {refusal.message}", field=refusal.field)


def with_disagreement(refusal: Refusal, problem: Problem[Any], inputs: Inputs) -> Refusal:
    """The same refusal, naming any two inputs that give one named dim different sizes."""
    first: dict[int | str, tuple[int, str]] = {}
    for name, declared in problem.named_shapes.items():
        if name not in inputs or len(inputs[name].shape) != len(declared):
            continue
        for dim, size in zip(declared, inputs[name].shape, strict=True):
            other_size, other = first.setdefault(dim, (size, name))
            if isinstance(dim, str) and size != other_size:
                cause = f"{dim} is {other_size} in {other}, but {size} in {name}"
                return type(refusal)(f"{refusal.message}; {cause}", field=refusal.field)
    return refusal


def _fits(shape: Dims, declared: tuple[int | str, ...]) -> bool:
    return all(isinstance(a, str) or a == b for a, b in zip(declared, shape, strict=True))


def _from_count(
    name: str, shape: Dims, declared: tuple[int | str, ...], found: Mapping[str, tuple[int, str]]
) -> dict[str, tuple[int, str]]:
    """A tensor that is flat, or differs by dims of size 1, can still give one size."""
    dims = [found[n][0] if isinstance(n, str) and n in found else n for n in declared]
    unknown = [n for n in dims if isinstance(n, str)]
    count, rest = math.prod(shape), math.prod(n for n in dims if isinstance(n, int))
    if not unknown:  # the plan checks it
        return {}
    if len(unknown) == 1 and rest and count % rest == 0:
        size = count // rest
        expected = [n for n in (size if isinstance(n, str) else n for n in dims) if n != 1]
        if [n for n in shape if n != 1] in (expected, [count]):
            return {unknown[0]: (size, name)}
    wanted = ", ".join(map(str, declared))
    message = f"{name} has shape {list(shape)}, which is not of the form [{wanted}]; send it so"
    raise InvalidArgument(message, field=name)
