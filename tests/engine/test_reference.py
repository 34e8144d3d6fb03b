"""The judge itself, and the helpers that it shares with the plans, against answers known apart."""

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.workbench.verify import verify
from tests.harness import check


def verdict(spec, src, dst):
    found = verify(describe(spec), {"src": src, "actual.dst": dst}, {})["dst"]
    return found.mismatches, found.unjudged


def test_only_nan_passes_for_nan():
    spec, x = {"kind": "eltwise", "alg": "relu", "src": [1]}, np.float32([np.nan])
    verdicts = [verdict(spec, x, np.float32([y])) for y in (np.nan, 0, np.inf)]
    assert verdicts == [(0, 0), (1, 0), (1, 0)]


def test_a_saturated_result_is_still_judged():
    spec = {"kind": "reorder", "src": [2], "dst": {"dtype": "s8"}}
    x = np.float32([-1000, 1000])
    assert verdict(spec, x, np.int8([-128, 127])) == (0, 0)
    assert verdict(spec, x, np.int8([-127, 126])) == (2, 0)


def test_each_spatial_dim_has_its_own_kernel_and_dilation(engine):
    x = np.arange(35, dtype="f4").reshape(1, 1, 5, 7)
    spec = {"kind": "pooling", "alg": "max", "src": x.shape, "kernel": [3, 2], "dilations": [1, 4]}
    # The values ascend, so each window's largest is its last tap.
    np.testing.assert_array_equal(check(engine, spec, {"src": x})["dst"], x[..., 2:, 4:])


@pytest.mark.parametrize(
    ("spec", "axes"),
    [
        ({"kind": "batch_normalization"}, (0, 2, 3, 4, 5)),
        ({"kind": "group_normalization", "groups": 2}, (2, 3, 4, 5)),
    ],
    ids=["batch", "group"],
)
def test_statistics_cover_three_spatial_dims(engine, spec, axes):
    x = np.random.default_rng(0).standard_normal((2, 4, 2, 3, 5), "f4")
    grouped = x.astype("f8").reshape(2, spec.get("groups", 4), -1, 2, 3, 5)
    mean, variance = grouped.mean(axes, keepdims=True), grouped.var(axes, keepdims=True)
    right = (grouped - mean) / np.sqrt(variance + 1e-5)
    found = check(engine, {**spec, "src": x.shape}, {"src": x})["dst"]
    np.testing.assert_allclose(found, right.reshape(x.shape), rtol=1e-5, atol=1e-5)
