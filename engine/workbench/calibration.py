"""Shrinks sample inputs until narrow results do not saturate, since that would hide errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from primd.engine.catalog import expected
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.dtypes import Array, DType
from primd.engine.reference.layouts import laid_out, logical
from primd.engine.reference.rounding import rounded
from primd.engine.workbench.samples import roles_of

_ROUNDS = 4
_FLOATS = (DType.f32, DType.bf16, DType.f16)


def unsaturated(problem: Problem[Any], inputs: Mapping[str, Array]) -> dict[str, Array]:
    """It changes a scale if there is one, since the data then keeps its whole range."""
    inputs, random = dict(inputs), np.random.default_rng(0)
    narrow = {
        x: md
        for x, md in problem.outputs.items()
        if md.dtype.bits <= 8 and md.dtype != DType.boolean
    }
    if not narrow or problem.state or "scales.dst" in problem.outputs:
        return inputs
    known = roles_of(problem)
    roles = {name: known.get(name, name) for name in problem.free_inputs}
    scales = [
        name
        for name, role in roles.items()
        if role in ("scales.dst", "scales.src", "scales.weights") and problem[name].dtype in _FLOATS
    ]
    data = [name for name, role in roles.items() if role == "weights" or role.startswith("src")]
    for _ in range(_ROUNDS):
        results = expected(problem, inputs)
        excess = max(_typical(results[x].value) / md.dtype.largest for x, md in narrow.items())
        if excess <= 1:
            break
        if scales:
            factors = {scales[-1]: (2 * excess) ** (1 if roles[scales[-1]] == "scales.dst" else -1)}
        else:
            factors = dict.fromkeys(data, (2 * excess) ** (-1 / max(len(data), 1)))
        for name, factor in factors.items():
            md, payload = problem[name], inputs[wire_name(name)]
            values = logical(md, payload).astype(np.float64) * factor
            if md.dtype.is_integer:  # rounded at random, so that the data thins out but stays
                values = np.floor(values + random.random(values.shape))
            inputs[wire_name(name)] = laid_out(md, rounded(values, md.dtype), payload)
    return inputs


def _typical(values: Array) -> float:
    """The magnitude that three quarters of the finite ones are within."""
    finite = np.abs(values[np.isfinite(values)]).astype(np.float64)
    return float(np.percentile(finite, 75)) if finite.size else 0.0
