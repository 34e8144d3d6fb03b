"""A second opinion: someone else's outputs, judged by the float64 reference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from primd.engine.catalog import expected, operations
from primd.engine.ir.payloads import as_payload, check_mask, expected_inputs
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.limits import Limits
from primd.engine.reference.estimate import Estimate, distance
from primd.engine.reference.layouts import laid_out, logical
from primd.engine.reference.rounding import as_numbers, mismatches, rounded, unjudged
from primd.engine.workbench.samples import initial_state
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.wire import ACTUAL

_WORST = 10
_BYTES_PER_ELEMENT = 128  # the reference keeps a dozen or so float64 arrays of each tensor's size
_SLOWDOWN = 30  # of the reference, against the kernels
_CELL_OPERATIONS = 3 * 10**6  # as slow as the reference's Python for one step of an rnn


@dataclass(frozen=True)
class Element:
    index: list[int]  # logical, whatever the layout
    actual: float
    expected: float
    tolerance: float  # before rounding to the dtype


@dataclass(frozen=True)
class Verdict:
    mismatches: int  # block padding that is not zero counts too
    nonzero_padding: int
    unjudged: int  # elements whose allowed error admits any value
    elements: int
    max_abs_error: float
    worst: list[Element]  # the mismatches, or if there are none the largest errors

    @property
    def is_right(self) -> bool:
        return not (self.mismatches or self.unjudged)


def memory_needed(problem: Problem[Any], limits: Limits) -> int:
    """Refuses a problem that is too large for the reference."""
    mds = [md for part in problem.parts for md in (*part.inputs.values(), *part.outputs.values())]
    size = _BYTES_PER_ELEMENT * sum(max(md.count, math.prod(md.shape)) for md in mds)
    limits.check("max_scratch_bytes", size, "bytes for the float64 reference")
    limits.check("max_work", _SLOWDOWN * _work(problem), "the reference's work, in operations")
    return size


def _work(problem: Problem[Any]) -> int:
    layers = (x for x in problem.parts if x.spec.kind == "rnn")
    cells = sum(x["src_layer"].dims[0] * math.prod(x["weights_iter"].dims[:2]) for x in layers)
    return operations(problem) + _CELL_OPERATIONS * cells


def nanoseconds(problem: Problem[Any], memory: int) -> float:
    """A rough time for a problem that needs so much `memory`. A graph is run several times."""
    return (2 * memory + _work(problem)) * (6 if problem.steps else 1)


def verify(
    problem: Problem[Any], tensors: Mapping[str, Array], constants: Mapping[str, Array]
) -> dict[str, Verdict]:
    """`tensors` are the inputs, and `actual.<output>` for one output or more."""
    actual = {
        name.removeprefix(ACTUAL): x for name, x in tensors.items() if name.startswith(ACTUAL)
    }
    inputs = {name: x for name, x in tensors.items() if not name.startswith(ACTUAL)}
    for name in actual or [""]:
        if name not in problem.outputs:
            found = f"there is no output {brief(name)}" if actual else "there is no result to judge"
            hint = suggestion(ACTUAL + name, (ACTUAL + output for output in problem.outputs))
            raise InvalidArgument(f"{found}; {hint}", field=ACTUAL + name if actual else "inputs")
    expected_inputs(problem, inputs)
    check_mask(problem, inputs)
    given = {**constants, **inputs, **initial_state(problem)}
    payloads = {
        wire_name(n): as_payload(wire_name(n), md, given[wire_name(n)])
        for n, md in problem.inputs.items()
        if wire_name(n) in given
    }
    actual = {name: as_payload(ACTUAL + name, problem[name], x) for name, x in actual.items()}
    reference = expected(problem, payloads)
    return {name: _judge(problem[name], reference[name], x) for name, x in actual.items()}


def _judge(md: Memory, estimate: Estimate, payload: Array) -> Verdict:
    found = logical(md, payload)
    wrong = mismatches(estimate, found, md.dtype).ravel()
    with np.errstate(all="ignore"):
        values = as_numbers(found)
        # An integer is judged by what saturation allows, and a float by the exact value.
        exact = (
            as_numbers(rounded(estimate.value, md.dtype)) if md.dtype.is_integer else estimate.value
        )
    errors = distance(values, exact).ravel()
    candidates = np.flatnonzero(wrong if wrong.any() else errors)
    worst = candidates[np.argsort(-errors[candidates], kind="stable")[:_WORST]]
    elements = [
        Element(
            [int(i) for i in at], float(values[at]), float(exact[at]), float(estimate.error[at])
        )
        for at in (np.unravel_index(flat, md.dims) for flat in worst)
    ]
    nonzero_padding = _nonzero_padding(md, found, payload)
    undecided = int(unjudged(estimate, md.dtype).sum())
    return Verdict(
        int(wrong.sum()) + nonzero_padding,
        nonzero_padding,
        undecided,
        md.count,
        float(errors.max(initial=0)),
        elements,
    )


def _nonzero_padding(md: Memory, elements: Array, payload: Array) -> int:
    """A copy with the same elements and gaps can differ only in its padding, which is zero."""
    if not md.is_blocked:
        return 0
    own, given = (x.ravel().view(np.uint8) for x in (laid_out(md, elements, payload), payload))
    return int(np.reshape(own != given, (-1, md.dtype.size)).any(1).sum())
