"""A problem by the reference: quantization and post-ops around a kind's own formula."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np

from primd.engine.ir.problem import Problem, wire_name
from primd.engine.ir.quantization import COMPUTED_SCALES
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.reference import formulas
from primd.engine.reference.estimate import Estimate, Integers, Precision, of_sum, precision
from primd.engine.reference.layouts import logical
from primd.engine.reference.quantization import parameter, with_computed_scales
from primd.engine.reference.rounding import as_numbers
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
            zero_point = parameter(problem, "zero_points", name, x, 0)
            x[name] = (x[name] - zero_point) * parameter(problem, "scales", name, x, 1)
        results = dict(formula(problem, x))
        if problem.spec.post_ops:
            results["dst"] = _post_ops(problem, results["dst"], x, payloads.get("dst"))
        if COMPUTED_SCALES in problem.outputs:
            results[COMPUTED_SCALES], results["dst"] = with_computed_scales(problem, results["dst"])
        else:
            for name in problem.outputs:
                results[name] = _quantized(problem, name, results[name], x)
    return {
        name: results[name].rearranged(partial(np.broadcast_to, shape=md.dims))
        for name, md in problem.outputs.items()
    }


def _quantized(problem: Problem[Any], name: str, y: Estimate, x: Mapping[str, Array]) -> Estimate:
    if name in problem.spec.scales:
        y = formulas.binary("div", y, Estimate.exact(parameter(problem, "scales", name, x, 1)))
    if name in problem.spec.zero_points:
        y = formulas.binary("add", y, Integers.exact(parameter(problem, "zero_points", name, x, 0)))
    return y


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
    stored = logical(md, payload)
    addend = as_numbers(stored.view(dtype.element) if op.dtype else stored) - op.zero_point
    if isinstance(y, Integers) and dtype.is_integer and op.scale == 1:
        return Integers.saturated(y.value + addend)
    y, term = y.as_floats(), float(np.float32(op.scale)) * addend
    total = of_sum(y.value + term, np.abs(y.value) + np.abs(term))
    return Estimate(total.value, total.error + y.error)
