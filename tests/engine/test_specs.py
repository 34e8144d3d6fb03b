"""Canonical ids, broadcast names, verbose lines, and what a bad spec is told."""

import pytest

from primd.engine.catalog import describe
from primd.schemas.errors import OverLimit
from tests.engine.descriptions import assert_refused
from tests.harness import create

RELU = {"kind": "eltwise", "alg": "relu", "src": [2, 3, 4, 5]}
MATMUL = {"kind": "matmul", "src": [16, 32], "weights": [32, 64]}


def with_op(**op):
    return {**RELU, "post_ops": [op]}


def with_src(**md):
    return {**RELU, "src": {"dims": [2, 3, 4, 5], **md}}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            RELU,
            {**RELU, "alg": "eltwise_relu", "alpha": -0.0, "beta": 7, "dst": {}, "post_ops": []},
        ),
        (RELU, with_src(dims=[2.0, 3.0, 4, 5])),
        (RELU, with_src(tag="nchw", dtype="FLOAT32")),
        (RELU, with_src(tag="any", view={"dims": [2, 3, 4, 5]})),
        (with_src(tag="nhwc"), with_src(tag="axb")),
        (with_src(tag="nChw8c"), with_src(tag="aBx8b")),
        ({**RELU, "alpha": 0.1}, {**RELU, "alpha": 0.10000000149011612}),
        ({**RELU, "alg": "hardswish"}, {**RELU, "alg": "hardswish", "alpha": 1 / 6, "beta": 0.5}),
        (
            with_op(kind="binary", alg="add", mask=8),
            with_op(kind="binary", alg="binary_add", src1=[5]),
        ),
        (with_op(kind="prelu", mask=2), with_op(kind="prelu", weights=[3, 1, 1])),
        (with_op(kind="sum"), with_op(kind="sum", scale=1, zero_point=0)),
        ({**MATMUL, "bias": [64]}, {**MATMUL, "bias": [1, 64], "dst": [16, 64]}),
        (
            {**RELU, "src": {"dims": [1, 4], "strides": [9, 1]}},
            {**RELU, "src": {"dims": [1, 4], "strides": [0, 1]}},
        ),
    ],
)
def test_spelling_does_not_change_an_id(first, second):
    assert describe(first).id == describe(second).id


@pytest.mark.parametrize(
    ("mask", "name"),
    [
        *[(0, "scalar"), (1, "per_mb"), (2, "per_oc"), (3, "spatial"), (14, "batch")],
        *[(15, "no_broadcast"), (8, "per_w"), (13, "per_mb_spatial"), (5, "shared_axes")],
    ],
)
def test_broadcast_strategies(mask, name):
    assert describe(with_op(kind="binary", alg="add", mask=mask)).broadcasts == {
        "post_op.0.src1": name
    }


def test_the_verbose_line(engine):
    ops = [{"kind": "binary", "alg": "add", "mask": 2}, {"kind": "eltwise", "alg": "relu"}]
    assert create(engine, {**MATMUL, "post_ops": ops}).lines.line == (
        f"cpu,matmul,jit:{engine.machine.isa.name},undef,src:f32::blocked:ab::f0 "
        "wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0,"
        "attr-post-ops:binary_add:f32:2+eltwise_relu,,16x32:32x64"
    )


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        ({"kind": "matmull"}, "kind", "did you mean 'matmul'"),
        ({**RELU, "alg": "gelu"}, "alg", "did you mean 'gelu_erf' or 'gelu_tanh'?"),
        ({**RELU, "alg": "sigmoid"}, "alg", "did you mean 'logistic'?"),
        ({**RELU, "alpah": 1}, "alpah", "did you mean 'alpha'"),
        ({**RELU, "alpha": float("nan")}, "alpha", "finite"),
        ({**RELU, "alpha": 1e39}, "alpha", "finite"),
        ({**RELU, "alg": "clip", "alpha": 0}, "beta", "no default"),
        ({**RELU, "alg": "clip", "alpha": 2, "beta": 1}, "alpha", "alpha <= beta"),
        ({**RELU, "src": [2, -1]}, "src.dims.1", "-1"),
        ({**RELU, "src": [2, True]}, "src.dims.1", "integer"),
        ({**RELU, "src": []}, "src.dims", "at least 1"),
        ({**RELU, "src": [1] * 13}, "src.dims", "at most 12"),
        ({**RELU, "src": "2x3"}, "src", "[2, 3]"),
        ({"kind": "eltwise", "alg": "relu"}, "src", "no dims"),
        (with_src(dtype="f128"), "src.dtype", "f32"),
        (with_src(tag="abc"), "src.tag", "has 3 dims"),
        (with_src(tag="aacd"), "src.tag", "each dim once"),
        (with_src(tag="nchw8c"), "src.tag", "capitals"),
        (with_src(tag="nChw0c"), "src.tag", "size 1 or more"),
        (with_src(strides=[1]), "src.strides", "one for each dim"),
        (with_src(tag="nchw", strides=[1, 1, 1, 1]), "src.strides", "keep one"),
        (
            with_src(view={"dims": [2, 3, 4, 5], "offsets": [0, 1, 0, 0]}),
            "src.view",
            "1:4 of dim 1",
        ),
        ({**RELU, "dst": [2, 4, 5, 3]}, "dst.dims", "[2, 3, 4, 5]"),
        ({**RELU, "dst": {"strides": [60, 20, 4, 1]}}, "dst.strides", "overlaps"),
        (with_op(kind="binary", alg="add", src1=[3]), "post_ops.0.src1", "does not broadcast"),
        (with_op(kind="binary", alg="add", mask=16), "post_ops.0.mask", "0 to 15"),
        (with_op(kind="binary", alg="select", mask=0), "post_ops.0.src2", "no dims"),
        (with_op(kind="prelu", weights=[5]), "post_ops.0.weights", "ambiguous"),
        (with_op(kind="relu"), "post_ops.0.kind", "eltwise"),
        ({**RELU, "post_ops": [{"kind": "sum"}] * 33}, "post_ops", "at most 32"),
        ({**RELU, "scales": {"weights": 0}}, "scales.weights", "src"),
        ({**RELU, "constants": {"dst": "x"}}, "constants.dst", "not an input"),
        ({**MATMUL, "weights": [64, 32]}, "weights.dims", "K = 64"),
        ({**MATMUL, "src": [32]}, "src.dims", "[1, 32]"),
        ({**MATMUL, "bias": [16]}, "bias", "does not broadcast"),
        ({"kind": "binary", "alg": "add", "src0": [2, 3], "src1": [2]}, "src1", "2 meets 3"),
    ],
)
def test_a_refusal_names_the_field_and_the_mend(spec, field, words):
    assert_refused(spec, field, words)


@pytest.mark.parametrize(
    "spec",
    [
        {**RELU, "src": [2**40, 2**40]},
        {**RELU, "src": [0, 2**40, 2**40]},
        {**RELU, "src": {"dims": [2**20], "strides": [2**48]}},
        {"kind": "binary", "alg": "add", "src0": [10**6, 1], "src1": [10**6]},
        {"kind": "matmul", "src": [20000, 20000], "weights": [20000, 20000]},
    ],
)
def test_huge_problems_are_refused_before_anything_is_allocated(engine, spec):
    with pytest.raises(OverLimit):
        create(engine, spec)


@pytest.mark.parametrize(
    ("spec", "golden"),
    [
        (RELU, "963d1d9a031acef8109a0f3b2a4fc408"),
        (
            with_src(tag="nChw8c", dtype="bf16", view={"dims": [1, 3, 4, 5]}),
            "8bee692f3938c03dc871bef88b37a9bb",
        ),
        (with_op(kind="binary", alg="add", mask=2), "8d18b6f204c426c0d340b956d39c0779"),
        (
            {
                **MATMUL,
                "bias": [64],
                "scales": {"weights": 2},
                "post_ops": [{"kind": "sum", "scale": 0.1}],
            },
            "8cb619a8933453b1187a569770639582",
        ),
    ],
)
def test_ids_never_change(spec, golden):
    assert describe(spec).id == golden
