"""A graph by the reference: its steps as written, one after another."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import ADDEND, Problem, wire_name
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.reference.estimate import Estimate, Integers, distance
from primd.engine.reference.evaluate import Formula
from primd.engine.reference.layouts import laid_out
from primd.engine.reference.rounding import rounded

_MARGIN = 2
_LAST_PLACE = {DType.bf16: 2.0**-7, DType.f16: 2.0**-10}


def expected(
    problem: Problem[Any], payloads: Mapping[str, Array], of_step: Formula
) -> dict[str, Estimate]:
    """The outputs, with a tolerance that is found by sampling.

    Five more runs push each step's result to an end of its allowed error: all up, all down, and at
    random. The tolerance grows with how far the outputs then move.
    """
    random = np.random.default_rng(0)
    results, reads_inexact = _run(problem, payloads, of_step, lambda _: 0)
    pushes = [lambda _: 1, lambda _: -1, *itertools.repeat(lambda s: random.choice([-1, 1], s), 3)]
    errors = {name: result.error for name, result in results.items()}
    with np.errstate(all="ignore"):
        for push in pushes if reads_inexact else ():
            for name, (value, error) in _run(problem, payloads, of_step, push)[0].items():
                moved = distance(value, results[name].value)
                errors[name] = np.maximum(errors[name], error + _MARGIN * moved)
    return {name: Estimate(result.value, errors[name]) for name, result in results.items()}


def _run(
    problem: Problem[Any],
    payloads: Mapping[str, Array],
    of_step: Formula,
    push: Callable[[Dims], Array | int],
) -> tuple[dict[str, Estimate], bool]:
    """The outputs, and whether any step read a result that may have an error."""
    values, results = dict(payloads), {}
    inexact: set[str] = set()
    reads_inexact = False
    if ADDEND in problem.inputs and wire_name(ADDEND) in values:
        values[ADDEND] = values[wire_name(ADDEND)]
    for step, names, _ in problem.steps:
        checkpoint()
        inputs = {wire_name(argument): values[names[argument]] for argument in step.inputs}
        reads_inexact |= not inexact.isdisjoint(names.values())
        for argument, estimate in of_step(step, inputs).items():
            md, (value, error) = step[argument], estimate
            if (name := names.get(argument)) is None:
                continue
            if md.dtype in _LAST_PLACE:  # fusing may skip this rounding
                error = error + np.abs(value) * _LAST_PLACE[md.dtype]
            elif isinstance(estimate, Integers) and md.dtype == DType.f32:
                error = estimate.as_floats().error
            # An unbounded error is pushed too, so that what depends on it is left unjudged.
            direction = push(md.dims)
            pushed = value + direction * np.where((direction != 0) & np.isfinite(value), error, 0)
            around = values.get(names.get(ADDEND, "")) if argument == "dst" else None
            values[name] = laid_out(md, rounded(pushed, md.dtype), around)
            results[name] = estimate
            inexact |= {name} if error.any() else set()
    outputs = problem.outputs.items()  # one of rank 0 was [1] to its step
    reshaped = {name: results[name].rearranged(partial(_reshaped, md.dims)) for name, md in outputs}
    return reshaped, reads_inexact


def _reshaped(dims: Dims, values: Array) -> Array:
    return np.reshape(values, dims)
