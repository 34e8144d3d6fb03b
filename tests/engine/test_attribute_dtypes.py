"""Scales, zero points, a sum's addend and a normalization's scale in dtypes of their own."""

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.schemas.errors import InvalidArgument
from tests.engine.descriptions import assert_refused
from tests.harness import check, create

BYTES = {
    "kind": "matmul",
    "src": {"dims": [1, 1], "dtype": "u8"},
    "weights": {"dims": [1, 2], "dtype": "s8"},
}
FACTORS = {"src": np.uint8([[3]]), "weights": np.int8([[7, 2]])}


def test_a_sum_reads_dst_as_its_own_dtype(engine):
    spec = {**BYTES, "dst": {"dtype": "u8"}, "post_ops": [{"kind": "sum", "dtype": "s8"}]}
    outputs = check(engine, spec, {**FACTORS, "dst": np.uint8([[250, 5]])})
    assert outputs["dst"].tolist() == [[21 - 6, 6 + 5]]


@pytest.mark.parametrize("dtype", ["u8", "s8", "s32"])
def test_zero_points_of_any_integer_dtype(engine, dtype):
    inputs = {**FACTORS, "zero_points.src": np.array([2], DType(dtype).numpy)}
    declared = {**BYTES, "zero_points": {"src": {"mask": 0, "dtype": dtype}}}
    assert check(engine, declared, inputs)["dst"].tolist() == [[7, 2]]
    usual = {**BYTES, "zero_points": {"src": 0}}
    assert create(engine, usual).execute(inputs).outputs["dst"].tolist() == [[7, 2]]
    known = {"zero_points.src": Memory.dense((1,), DType(dtype))}
    assert describe(usual, known).id == describe(declared).id


def test_narrow_scales_through_a_nested_reorder(engine):
    srcs = [{"dims": [2, 9], "dtype": "s8"}] * 2
    scales = {"src.1": {"mask": 2, "dtype": "bf16"}}
    check(engine, {"kind": "concat", "axis": 0, "srcs": srcs, "scales": scales})


@pytest.mark.parametrize("kind", ["layer_normalization", "batch_normalization"])
def test_a_narrow_scale_and_shift(engine, kind):
    spec = {"kind": kind, "src": [3, 19], "use_scale": True, "scale_shift_dtype": "bf16"}
    assert describe(spec)["scale"].dtype == "bf16"
    check(engine, {**spec, "use_shift": True})


def test_a_dtype_that_says_nothing_changes_no_id():
    plain = {**BYTES, "scales": {"src": 0}, "post_ops": [{"kind": "sum"}]}
    spelled = {
        "scales": {"src": {"mask": 0, "dtype": "float32"}},
        "post_ops": [{"kind": "sum", "dtype": "f32"}],
    }
    assert describe({**plain, **spelled}).id == describe(plain).id
    norm = {"kind": "layer_normalization", "src": [4]}
    assert describe({**norm, "scale_shift_dtype": "f16"}).id == describe(norm).id


@pytest.mark.parametrize(
    ("more", "field"),
    [
        ({"post_ops": [{"kind": "sum", "dtype": "s8"}]}, "post_ops.0.dtype"),
        ({"scales": {"src": {"mask": 0, "dtype": "s8"}}}, "scales.src.dtype"),
        ({"zero_points": {"src": {"mask": 0, "dtype": "f32"}}}, "zero_points.src.dtype"),
        ({"scales": {"src": -1}}, "scales.src"),
    ],
)
def test_an_unfit_dtype_is_refused(more, field):
    assert_refused({**BYTES, **more}, field)


@pytest.mark.parametrize(("dtype", "value"), [("f32", 1e300), ("f16", 70_000), ("bf16", -1e39)])
def test_a_finite_number_never_narrows_to_an_infinity(engine, dtype, value):
    copy = create(engine, {"kind": "reorder", "src": {"dims": [2], "dtype": dtype}})
    with pytest.raises(InvalidArgument, match=f"too large for {dtype}"):
        copy.execute({"src": np.array([1, value])})
    assert copy.execute({"src": np.array([1, -np.inf])}).outputs["dst"].tolist() == [1, -np.inf]
