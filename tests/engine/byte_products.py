"""An 8-bit product of each kind, and the check that its sums are exact."""

import numpy as np

from primd.engine.catalog import describe, expected
from primd.engine.reference.layouts import logical
from primd.engine.reference.rounding import rounded
from primd.engine.workbench.samples import sample_inputs
from tests.harness import check

SHAPES = {
    "matmul": {"src": [7, 2501], "weights": [2501, 19], "bias": [19]},
    "inner_product": {"src": [1, 277, 3, 3], "weights": [19, 277, 3, 3], "bias": [19]},
    "convolution": {
        "src": [1, 301, 5, 5],
        "weights": [19, 301, 3, 3],
        "bias": [19],
        "padding_l": 1,
    },
    "deconvolution": {
        "src": [1, 6, 5, 5],
        "weights": [4, 3, 3, 3],
        "bias": [4],
        "groups": 2,
        "strides": 2,
    },
}


def typed(kind, src, weights, **more):
    spec = {"kind": kind, **SHAPES[kind], "dst": {"dtype": "s32"}, **more}
    dtypes = {"src": src, "weights": weights, "bias": "s32"}
    return spec | {name: {"dims": spec[name], "dtype": dtype} for name, dtype in dtypes.items()}


def assert_exact(engine, spec):
    problem = describe(spec)
    inputs = sample_inputs(problem)
    for name in ("src", "weights"):  # large, so that the sums pass 2**24
        inputs[name] = np.iinfo(inputs[name].dtype).max - (inputs[name] & 7)
    inputs["bias"] = inputs["bias"] + 2**26
    reference = expected(problem, inputs)["dst"].value
    found = logical(problem["dst"], check(engine, spec, inputs)["dst"])
    np.testing.assert_array_equal(found, rounded(reference, problem["dst"].dtype))
