"""Test vectors for someone else's kernel: inputs that find faults, and what they should give."""

from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from primd.engine.catalog import expected
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.ir.sizes import needs_sizes
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.limits import Limits
from primd.engine.reference.estimate import Estimate
from primd.engine.reference.layouts import laid_out, logical
from primd.engine.reference.rounding import allowed_range, as_numbers, rounded, unjudged
from primd.engine.workbench import verify
from primd.engine.workbench.calibration import unsaturated
from primd.engine.workbench.samples import (
    initial_state,
    may_reach_a_lookup,
    roles_of,
    sample_inputs,
)

# In any other kind, one infinity or huge number would hide the faults in a whole row.
_ELEMENTWISE = ("binary", "concat", "eltwise", "prelu", "reorder", "shuffle", "split", "sum")
_NOT_DATA = ("scales.", "zero_points.", "indices", "lengths", "variance")
_MILD = (0.0, -0.0, 1.0, -1.0)
# Ties of rounding, the limits of 8 bits, and where exp and its kin saturate or overflow.
_LARGE = (0.5, 1.5, 2.5, 3, 1e-4, 10, 20, 87, 89, 104, 127.5, 128.5, 255.5, 1e4)
_MOST_DRAWS, _DRAWS_NS = 16, 2e9


class _Edges(Enum):
    """The edge cases that are planted among the inputs. Each level has those before it."""

    MILD = auto()
    LARGE = auto()  # and the kinks of the problem's functions
    EXTREME = auto()  # the dtype's limits, infinities and NaN


class Vectors(NamedTuple):
    """Each array is a whole buffer, by its argument's name."""

    inputs: dict[str, Array]
    expected: dict[str, Array]
    tolerances: dict[str, Array]  # in f64, for each element of `expected`
    unjudged: int


def generate(problem: Problem[Any], limits: Limits, seed: int, *, finite: bool) -> Vectors:
    """Draws again until every result can be judged, and a dropped tail could not pass."""
    if problem.dim_names:
        raise needs_sizes(problem)
    time = verify.nanoseconds(problem, verify.memory_needed(problem, limits))
    draws = min(max(int(_DRAWS_NS / (time or 1)), 2), _MOST_DRAWS)
    state = initial_state(problem)
    edges = _Edges.MILD
    if problem.spec.kind in _ELEMENTWISE:
        edges = _Edges.LARGE if finite else _Edges.EXTREME
    best = None
    for draw in range(draws):
        inputs = unsaturated(problem, _inputs(problem, seed * _MOST_DRAWS + draw, edges))
        results = expected(problem, inputs | state)
        pairs = [(problem[name], results[name]) for name in problem.outputs]
        undecided = sum(int(unjudged(x, md.dtype).sum()) for md, x in pairs)
        faults = (undecided, sum(not _shows_its_tail(md, x) for md, x in pairs))
        if best is None or faults < best[0]:
            best = faults, inputs, results
        if not any(faults):
            break
        if undecided:
            edges = _Edges.LARGE if edges == _Edges.EXTREME else _Edges.MILD
    assert best
    (undecided, _), inputs, results = best
    outputs = {name: _output(problem[name], results[name]) for name in problem.outputs}
    values, tolerances = ({name: x[i] for name, x in outputs.items()} for i in (0, 1))
    return Vectors(inputs, values, tolerances, undecided)


def _inputs(problem: Problem[Any], seed: int, edges: _Edges) -> dict[str, Array]:
    random, roles = np.random.default_rng([seed, 1]), roles_of(problem)
    inputs = sample_inputs(problem, seed)
    for name, md in problem.free_inputs.items():
        payload = inputs[wire_name(name)]
        values = np.array(logical(md, payload), order="C")
        may_index = may_reach_a_lookup(problem, md)
        if not (roles.get(name, name).startswith(_NOT_DATA) or may_index or md.dtype == DType.e8m0):
            planted = rounded(_edge_values(problem, md.dtype, edges), md.dtype)
            _plant(values.reshape(-1), planted, random)
        inputs[wire_name(name)] = laid_out(md, values, payload)  # which zeroes block padding
    return inputs


def _edge_values(problem: Problem[Any], dtype: DType, edges: _Edges) -> Array:
    is_mild, is_extreme = edges == _Edges.MILD, edges == _Edges.EXTREME
    if dtype.is_integer:
        limits = dtype.limits if dtype.bits <= 8 or is_extreme else ()
        return np.array([*limits, 0, 1, -1], np.longdouble)
    magnitudes = [] if is_mild else [x for x in _LARGE if x <= dtype.largest]
    if is_extreme and dtype.bits > 8:
        limits_of: Any = ml_dtypes.finfo(dtype.element)  # type: ignore[no-untyped-call]
        magnitudes += map(
            float, (limits_of.smallest_subnormal, limits_of.tiny, limits_of.max, np.inf)
        )
    functions = () if is_mild else (problem.spec, *problem.spec.post_ops)
    kinks = [x for function in functions for x in getattr(function, "parameters", ())]
    nan = [np.nan] * (is_extreme and dtype.bits >= 8)
    signed = (sign * float(x) for x in magnitudes for sign in (1, -1))
    return np.array([*nan, *_MILD, *signed, *kinks])


def _plant(values: Array, edges: Array, random: np.random.Generator) -> None:
    """Every edge, if half of the elements can hold them, and again in each part of the tail.

    The last element stays ordinary, so that leaving it out changes the result.
    """
    room = len(values) - 1
    if room < 1:
        return
    count = min(max(len(edges), room // 8), (room + 1) // 2)
    places = random.choice(room, count, replace=False)
    tail = np.setdiff1d(room - 1 - np.arange(0, 64 if room > 256 else 0, 4), places)
    for at in (places, tail):
        values[at] = np.resize(random.permutation(edges), len(at))


def _shows_its_tail(md: Memory, result: Estimate) -> bool:
    """Whether its last element is finite, and a 0 there would be wrong."""
    if not md.count:
        return True
    last = result.rearranged(lambda part: np.ravel(part)[-1:])
    (low,), (high,) = allowed_range(last, md.dtype)
    return bool(np.isfinite(low) and np.isfinite(high) and not low <= 0 <= high)


def _output(md: Memory, result: Estimate) -> tuple[Array, Array]:
    values = rounded(result.value, md.dtype)
    with np.errstate(all="ignore"):
        gaps = (np.abs(end - as_numbers(values)) for end in allowed_range(result, md.dtype))
        tolerance = np.maximum(*(np.nan_to_num(gap, nan=0, posinf=0) for gap in gaps))
    tolerance = np.where(unjudged(result, md.dtype), np.inf, tolerance).astype(np.float64)
    return laid_out(md, values), laid_out(replace(md, dtype=DType.f64), tolerance)
