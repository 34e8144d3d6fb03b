"""Holds the reference's gradients to finite differences of its forward pass."""

from unittest import mock

import numpy as np
import pytest

from primd.engine.catalog import describe, expected
from primd.engine.ir.problem import wire_name
from primd.engine.reference import stepwise
from primd.engine.reference.estimate import Precision
from primd.engine.reference.layouts import laid_out, logical
from primd.engine.workbench.samples import sample_inputs

F64 = Precision(np.float64, 2.0**-52, 1e-13, 1e-307, np.inf)


def check_by_differences(spec, inputs=None):
    """Along a random direction, each gradient gives the slope of sum(diff_output * output).

    Returns how many gradients could be checked.
    """
    problem, forward = describe(spec), describe(spec | {"gradients": []})
    inputs = sample_inputs(forward) | sample_inputs(problem, 1) | (inputs or {})
    gradients, random = expected(problem, inputs), np.random.default_rng(2)

    unrounded = mock.patch.object(stepwise, "rounded", lambda values, _: values)

    def loss(moved):
        with mock.patch.object(Precision, "of", lambda _: F64), unrounded:
            outputs = expected(forward, inputs | moved)
        seeded = [x for x in outputs if f"diff_{x}" in problem.inputs]
        terms = [outputs[x].value * logical(forward[x], inputs[f"diff_{x}"]) for x in seeded]
        return np.concatenate([x.ravel() for x in terms])

    checked = 0
    for name in problem.spec.gradients:
        md, step = forward[name], 1e-7
        direction = random.standard_normal(md.dims)
        x = inputs[wire_name(name)].astype(np.float64)
        with np.errstate(all="ignore"):
            low, here, high = (
                loss({wire_name(name): x + n * step * laid_out(md, direction)}) for n in (-1, 0, 1)
            )
            terms = gradients[f"diff_{name}"].value * direction
            left, right = here - low, high - here
            # Nothing is known at a kink or a jump, or of what is not finite.
            is_smooth = np.abs(left - right).sum() <= 1e-3 * np.abs(right).sum() + 1e-12 * len(here)
        if is_smooth and np.isfinite(right).all() and np.isfinite(terms).all():
            noise = 1e-7 * np.abs(here).sum() + 1e-4 * np.abs(right).sum() / step
            slack = noise + 1e-4 * np.abs(terms).sum() + 1e-6
            assert (high - low).sum() / (2 * step) == pytest.approx(terms.sum(), abs=slack), name
            checked += 1
    return checked
