"""A problem by the reference: quantization and post-ops around a kind's own formula."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np

from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.reference import formulas
from primd.engine.reference.estimate import Estimate, Integers, Precision, of_sum, precision
from primd.engine.reference.layouts import logical
from primd.schemas.post_ops import BinaryPostOp, EltwisePostOp, PreluPostOp, SumPostOp

Formula = Callable[[Problem[Any], Mapping[str, Array]], Mapping[str, Estimate]]


def evaluate(
    problem: Problem[Any], formula: Formula, payloads: Mapping[str, Array]
) -> dict[str, Estimate]:
    """Each output's logical values, before they are rounded to its dtype."""
    return copy_context().run(_evaluate, problem, formula, payloads)


def _evaluate(
    problem: Problem[Any], formula: Formula, payloads: Mapping[str, Array]
) -> dict[str, Estimate]:
    precision.set(Precision.of(problem))
    with np.errstate(all="ignore"):
        x = {
            name: as_numbers(logical(md, payloads[wire_name(name)]))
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
                    exact = Integers.exact if field == "zero_points" else Estimate.exact
                    parameter = exact(_parameter(problem, field, name, x, 0))
                    results[name] = formulas.binary(alg, results[name], parameter)
    return {
        name: results[name].rearranged(partial(np.broadcast_to, shape=md.dims))
        for name, md in problem.outputs.items()
    }


def as_numbers(array: Array) -> Array:
    """As floats that hold every value exactly."""
    if array.dtype == np.bool_:
        array = array.view(np.uint8) != 0
    return array.astype(np.longdouble if array.dtype == np.int64 else np.float64)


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
        operands = [Estimate.of_operand(problem, name, x) for name in names]
        if isinstance(op, EltwisePostOp):
            y = formulas.eltwise(y, op.alg, *op.parameters)
        elif isinstance(op, BinaryPostOp | PreluPostOp):
            y = formulas.binary(op.alg if isinstance(op, BinaryPostOp) else "prelu", y, *operands)
        else:
            y = _plus_addend(problem["dst"], op, y, addend)
    return y


def _plus_addend(md: Memory, op: SumPostOp, y: Estimate, payload: Array) -> Estimate:
    dtype = DType(op.dtype or md.dtype)
    addend = as_numbers(logical(md, payload).view(dtype.numpy)) - op.zero_point
    if isinstance(y, Integers) and dtype.is_integer and op.scale == 1:
        return Integers.saturated(y.value + addend)
    y, term = y.as_floats(), float(np.float32(op.scale)) * addend
    total = of_sum(y.value + term, np.abs(y.value) + np.abs(term))
    return Estimate(total.value, total.error + y.error)


def rounded(values: Array, dtype: DType) -> Array:
    """To the nearest value of `dtype`, ties to even; integers saturate, and take NaN as 0."""
    with np.errstate(all="ignore"):
        if dtype == DType.s64:
            values = values.astype(np.longdouble)
        if dtype.is_integer and dtype != DType.boolean:
            values = np.clip(np.rint(np.nan_to_num(values)), *dtype.limits)
        elif not dtype.is_wide:
            values = values.astype(np.float32)  # as the contract computes
        return np.asarray(values).astype(dtype.numpy)


def unjudged(expected: Estimate, dtype: DType) -> Array:
    """Where the allowed error admits every value of `dtype`, so that nothing could be wrong."""
    low, high = _allowed_range(expected, dtype)
    least, most = dtype.limits if dtype.is_integer else (-np.inf, np.inf)
    is_unbounded = np.isinf(expected.error) | (np.isnan(low) & ~np.isnan(expected.value))
    return np.asarray(is_unbounded | ((low <= least) & (most <= high)))


def mismatches(expected: Estimate, actual: Array, dtype: DType) -> Array:
    """Where `actual` is no rounding of a value within the allowed error."""
    low, high = _allowed_range(expected, dtype)
    with np.errstate(all="ignore"):
        found = as_numbers(actual)
        agrees = ((low <= found) & (found <= high)) | (np.isnan(low) & np.isnan(found))
        return np.asarray(~(agrees | unjudged(expected, dtype)))


def _allowed_range(expected: Estimate, dtype: DType) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        error = np.where(np.isfinite(expected.value), expected.error, 0)
        if dtype == DType.boolean:
            may_be_zero, may_differ = np.abs(expected.value) <= error, expected.value != 0
            return as_numbers(~may_be_zero), as_numbers(may_differ | (error > 0))
        low, high = (as_numbers(rounded(expected.value + e, dtype)) for e in (-error, error))
    return low, high
