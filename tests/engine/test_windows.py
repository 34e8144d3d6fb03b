"""Pooling and depthwise convolution, on sizes that straddle the pixels and vectors of a tile."""

import numpy as np
import pytest

from tests.harness import check, create

ALGS = ["max", "avg_include_padding", "avg_exclude_padding"]


def depthwise(channels, extents, kernel, dtypes=("f32",) * 3, **more):
    return {
        "kind": "convolution",
        "src": {"dims": [1, channels, *extents], "tag": "axb", "dtype": dtypes[0]},
        "weights": {"dims": [channels, 1, *kernel], "dtype": dtypes[1]},
        "dst": {"tag": "axb", "dtype": dtypes[2]},
        "groups": channels,
        **more,
    }


def pooling(alg, dims, tag="abx", **more):
    return {
        "kind": "pooling",
        "alg": alg,
        "src": {"dims": dims, "tag": tag},
        "dst": {"tag": tag},
        **more,
    }


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (5, 2, 1), (11, 1, 1), (13, 1, 2)]
)
def test_rows_of_any_width_and_padding(each_isa, kernel, stride, dilation):
    for width, before in ((30, 0), (9, kernel * dilation), (263 * stride, kernel // 2)):
        options = {"strides": [1, stride], "dilations": [1, dilation], "padding_l": [1, before]}
        check(each_isa, depthwise(83, [2, width], [2, kernel], **options))


@pytest.mark.parametrize("mask", [0, 2])
@pytest.mark.parametrize("dst", ["s32", "u8", "s8"])
def test_bytes_stay_on_the_window_kernel_with_any_dst_and_zero_point(engine, dst, mask):
    spec = depthwise(70, [4, 9], [3, 3], ("u8", "s8", dst), padding_l=1, zero_points={"src": mask})
    assert create(engine, spec).impl.startswith("jit_dw:")
    check(engine, spec)


def test_depthwise_sums_that_f32_could_round_are_exact(each_isa):
    spec = depthwise(
        19, [12, 12], [11, 11], ("u8", "s8", "s32"), padding_l=5, zero_points={"src": 0}
    )
    inputs = {
        "src": np.full((1, 12, 12, 19), 255, "u1"),
        "weights": np.full((19, 1, 11, 11), 127, "i1"),
        "zero_points.src": np.int32([-1024]),
    }
    assert check(each_isa, spec, inputs)["dst"].max() == 121 * 1279 * 127


@pytest.mark.parametrize("alg", ALGS)
@pytest.mark.parametrize(
    ("dims", "options"),
    [
        ([2, 3, 70, 67], {"kernel": 3, "strides": 2, "padding_l": 1, "ceil_mode": True}),
        ([1, 70, 9], {"kernel": 4, "padding_l": 2}),
        (
            [1, 2, 4, 5, 90],
            {"kernel": [2, 2, 5], "strides": 3, "dilations": 2, "padding_r": [0, 1, -4]},
        ),
    ],
)
def test_planes_are_pooled_where_they_lie(each_isa, alg, dims, options):
    spec = pooling(alg, dims, post_ops=[{"kind": "binary", "alg": "add", "mask": 2}], **options)
    assert create(each_isa, spec).impl.startswith("jit_planes:")
    check(each_isa, spec)


@pytest.mark.parametrize("tag", ["abx", "axb"])
def test_nan_reaches_only_the_pooled_windows_that_hold_it(each_isa, tag):
    src = np.ones(40, "f4")
    src[7] = np.nan
    spec = pooling("max", [1, 1, 40], tag, kernel=3, strides=2)
    found = check(each_isa, spec, {"src": src.reshape((1, 1, 40) if tag == "abx" else (1, 40, 1))})
    assert np.flatnonzero(np.isnan(found["dst"])).tolist() == [3]


def test_the_gradient_of_a_dilated_window_with_a_tap_for_each_input_is_not_global(engine):
    options = {"kernel": 3, "dilations": 2, "strides": 3, "ceil_mode": True}
    spec = pooling("avg_include_padding", [1, 1, 3], **options, gradients=["src"])
    outputs = check(engine, spec, {"diff_dst": np.full((1, 1, 1), 6, np.float32)})
    assert outputs["diff_src"].ravel().tolist() == [3, 0, 3]
