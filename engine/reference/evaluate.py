"""A whole problem by the reference: quantization and post-ops around a kind's own formula."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from engine.core.dtypes import Array, DType
from engine.core.problem import Problem, wire_name
from engine.reference import formulas
from engine.reference.estimate import Estimate, of_sum
from engine.reference.layouts import logical
from schemas.post_ops import BinaryPostOp, EltwisePostOp, PreluPostOp

Formula = Callable[[Problem[Any], Mapping[str, Array]], Mapping[str, Estimate]]


def evaluate(
    problem: Problem[Any], formula: Formula, payloads: Mapping[str, Array]
) -> dict[str, Estimate]:
    """Each output's logical values, before they are rounded to its dtype."""
    with np.errstate(all="ignore"):
        x = {
            name: logical(md, payloads[wire_name(name)]).astype(np.float64)
            for name, md in problem.inputs.items()
        }
        for name in filter(problem.is_quantized, problem.inputs):
            zero_point = _parameter(problem, "zero_points", name, x, 0)
            x[name] = (x[name] - zero_point) * _parameter(problem, "scales", name, x, 1)
        results = dict(formula(problem, x))
        if problem.spec.post_ops:
            results["dst"] = _post_ops(problem, results["dst"], x, payloads.get("dst"))
        for name in problem.outputs:
            for field, alg in (("scales", "div"), ("zero_points", "add")):
                if name in getattr(problem.spec, field):
                    parameter = Estimate.exact(_parameter(problem, field, name, x, 0))
                    results[name] = formulas.binary(alg, results[name], parameter)
    return {
        name: Estimate(*(np.broadcast_to(part, md.dims) for part in results[name]))
        for name, md in problem.outputs.items()
    }


def _parameter(
    problem: Problem[Any], field: str, name: str, x: Mapping[str, Array], default: float
) -> Array:
    if f"{field}.{name}" not in x:
        return np.array(default, np.float64)
    dims, mask = problem[name].dims, problem.mask(field, name)
    return x[f"{field}.{name}"].reshape([n if mask >> d & 1 else 1 for d, n in enumerate(dims)])


def _post_ops(problem: Problem[Any], y: Estimate, x: Mapping[str, Array], addend: Any) -> Estimate:
    for index, op in enumerate(problem.spec.post_ops):
        names = [name for name in problem.inputs if name.startswith(f"post_op.{index}.")]
        operands = [Estimate.of_input(problem, name, x) for name in names]
        if isinstance(op, EltwisePostOp):
            y = formulas.eltwise(y, op.alg, *op.parameters)
        elif isinstance(op, BinaryPostOp | PreluPostOp):
            y = formulas.binary(op.alg if isinstance(op, BinaryPostOp) else "prelu", y, *operands)
        else:
            stored = logical(problem["dst"], addend).view(
                DType(op.dtype or problem["dst"].dtype).numpy
            )
            term = float(np.float32(op.scale)) * (stored.astype(np.float64) - op.zero_point)
            total = of_sum(y.value + term, np.abs(y.value) + np.abs(term))
            y = Estimate(total.value, total.error + y.error)
    return y


def rounded(values: Array, dtype: DType) -> Array:
    """To the nearest value of `dtype`, ties to even; integers saturate, and take NaN as 0."""
    with np.errstate(all="ignore"):
        if dtype.is_integer:
            limits = np.iinfo(dtype.numpy)
            values = np.clip(np.rint(np.nan_to_num(values)), limits.min, limits.max)
        else:
            values = values.astype(np.float32)  # as the contract computes
        return np.asarray(values).astype(dtype.numpy)


def mismatches(expected: Estimate, actual: Array, dtype: DType) -> Array:
    """Where `actual` is no rounding of a value within the allowed error."""
    with np.errstate(all="ignore"):
        error = np.where(np.isfinite(expected.value), expected.error, 0)
        low, high = (rounded(expected.value + e, dtype).astype(np.float64) for e in (-error, error))
        found = actual.astype(np.float64)
        agrees = ((low <= found) & (found <= high)) | (np.isnan(low) & np.isnan(found))
        return np.asarray(~(agrees | np.isinf(expected.error)))
