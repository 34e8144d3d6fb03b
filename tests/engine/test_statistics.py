"""Normalizations, softmax, pooling and reductions, on the data that usually breaks them."""

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.workbench.samples import sample_inputs
from tests.harness import check, create, new_engine

NORMS = [
    {"kind": "batch_normalization"},
    {"kind": "group_normalization", "groups": 2},
    {"kind": "layer_normalization"},
    {"kind": "layer_normalization", "rms": True},
]
FOLDS = [
    *NORMS,
    *(
        {"kind": "softmax", "axis": axis, "alg": alg}
        for axis in (1, 2)
        for alg in ("softmax", "logsoftmax")
    ),
    *(
        {"kind": "reduction", "alg": alg, "axes": axes}
        for alg in ("sum", "max", "min")
        for axes in ([2], [0, 2], [0, 1, 2])
    ),
    *({"kind": "pooling", "alg": alg, "kernel": 3} for alg in ("max", "avg_exclude_padding")),
    {"kind": "lrn", "alg": "across_channels", "local_size": 3, "alpha": 1, "beta": 0.75, "k": 1},
]


def label(spec):
    return "-".join(map(str, spec.values()))


def with_src(spec, dims, tag):
    return {**spec, "src": {"dims": dims, "tag": tag}}


@pytest.mark.parametrize("tag", ["abc", "acb"])
@pytest.mark.parametrize("spec", NORMS, ids=label)
def test_variance_survives_a_large_mean_and_an_unlike_start(each_isa, spec, tag):
    spec = with_src(spec, [16, 6, 3001], tag)
    noise = sample_inputs(describe(spec))["src"]
    check(each_isa, spec, {"src": noise + np.float32(1e6)})
    noise[0] += 1000
    check(each_isa, spec, {"src": noise})


@pytest.mark.parametrize("spec", NORMS[:3], ids=label)
def test_constant_data_has_no_variance(engine, spec):
    outputs = check(
        engine, with_src(spec, [3, 4, 1000], "abc"), {"src": np.full((3, 4, 1000), 1234.567, "f4")}
    )
    assert not outputs["variance"].any()


@pytest.mark.parametrize("tag", ["abc", "acb"])
@pytest.mark.parametrize("spec", FOLDS, ids=label)
def test_nan_and_infinity_in_the_body_and_the_tail(engine, spec, tag):
    spec = with_src(spec, [3, 10, 43], tag)
    for special in (np.nan, -np.inf):
        for at in (0, 700, -1):
            src = sample_inputs(describe(spec))["src"]
            src.reshape(-1)[at] = special
            check(engine, spec, {"src": src})


@pytest.mark.parametrize("dims", [[1, 2, 300_007], [70_001, 2, 3], [3, 2100, 40]], ids=str)
@pytest.mark.parametrize("spec", FOLDS, ids=label)
def test_long_axes_keep_the_contract_and_their_bits(engine, spec, dims):
    spec = with_src(spec, dims, "abc")
    src = sample_inputs(describe(spec))["src"] / 1000 + np.float32(0.1)
    outputs = check(engine, spec, {"src": src})
    for threads in (1, 5):
        again = create(new_engine(threads=threads), spec).execute({"src": src}).outputs
        assert all(again[name].tobytes() == outputs[name].tobytes() for name in outputs)


@pytest.mark.parametrize("tag", ["ab", "ba"])
@pytest.mark.parametrize("alg", ["softmax", "logsoftmax"])
@pytest.mark.parametrize("inf_as_zero", [False, True])
def test_masked_rows(each_isa, tag, alg, inf_as_zero):
    rows = np.full((4, 19), -np.inf, "f4")
    rows[1, -1], rows[2], rows[3, 5] = -1e30, np.linspace(-1000, -915, 19), np.nan
    spec = with_src({"kind": "softmax", "alg": alg, "inf_as_zero": inf_as_zero}, [4, 19], tag)
    found = check(each_isa, spec, {"src": rows if tag == "ab" else rows.T})["dst"]
    np.testing.assert_array_equal(found[0], 0 if inf_as_zero else np.nan)


def test_a_huge_pooling_window_sums_accurately(engine):
    spec = {"kind": "pooling", "alg": "avg_include_padding", "src": [1, 4, 200, 200], "kernel": 199}
    check(engine, spec, {"src": np.full((1, 4, 200, 200), 0.1, "f4")})


@pytest.mark.parametrize(
    ("p", "values", "norm"),
    [
        (50, [10, 10], 10.139595),
        (50, [0.1, 0.1], 0.10139595),
        (2, [3e20, 4e20], 5e20),
        (2, [0, 0], 0),
    ],
)
def test_a_norm_survives_powers_that_f32_cannot_hold(engine, p, values, norm):
    spec = {"kind": "reduction", "alg": "norm_lp_sum", "src": [2], "axes": [0], "p": p}
    assert check(engine, spec, {"src": np.float32(values)})["dst"][0] == pytest.approx(norm, 1e-6)


@pytest.mark.parametrize("alg", ["max", "avg_include_padding"])
def test_a_window_that_is_nearly_all_padding_costs_nothing(engine, alg):
    check(
        engine,
        {
            "kind": "pooling",
            "alg": alg,
            "src": [1, 1, 1, 1, 1],
            "kernel": 2_000_001,
            "padding_l": 10**6,
        },
    )
