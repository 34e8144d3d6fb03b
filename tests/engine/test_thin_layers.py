"""Layers too thin for an outer product, on sizes that straddle the microkernels that take them."""

import itertools

import numpy as np
import pytest

from tests.harness import check, create, microkernels

POST_OPS = [{"kind": "sum"}, {"kind": "prelu", "mask": 2}]


def conv(src, weights, tag="axb", dtypes=("f32", "f32"), **more):
    return {
        "kind": "convolution",
        "src": {"dims": src, "tag": tag, "dtype": dtypes[0]},
        "weights": {"dims": weights, "dtype": dtypes[1]},
        "dst": {"tag": tag},
        **more,
    }


def products(engine, spec):
    return microkernels(create(engine, spec))


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"),
    [(9, 2, 2), (5, 4, 4), (19, 8, 8), (7, 3, 5), (21, 1, 3), (3, 16, 16), (35, 5, 1), (2, 12, 12)],
)
def test_small_groups(each_isa, groups, inputs, outputs):
    src, weights = [2, groups * inputs, 5, 7], [groups * outputs, inputs, 3, 3]
    check(each_isa, conv(src, weights, groups=groups, padding_l=1, post_ops=POST_OPS))


@pytest.mark.parametrize("tag", ["axb", "abx"])
@pytest.mark.parametrize("dtypes", [("f32", "bf16"), ("s8", "u8")], ids=str)
def test_small_groups_across_blocks(engine, tag, dtypes):
    check(engine, conv([1, 4 * 131, 270], [4 * 131, 4, 1], tag, dtypes, groups=131))
    check(engine, conv([1, 8 * 80, 9], [3 * 80, 8, 2], tag, dtypes, groups=80, strides=2))


def test_a_panel_holds_several_groups(engine):
    (microkernel,) = products(engine, conv([1, 64, 9], [64, 2, 3], groups=32))
    assert microkernel.groups == engine.machine.isa.lanes // 2


@pytest.mark.parametrize(("groups", "channels"), [(8, 2), (1, 33)])
def test_an_infinity_reaches_only_the_outputs_that_read_it(each_isa, groups, channels):
    spec = conv([1, groups * channels, 4], [2 * groups, channels, 1], "abx", groups=groups)
    src = np.ones((1, groups * channels, 4), "f4")
    src[0, channels - 2, 1] = np.inf
    found = check(each_isa, spec, {"src": src})["dst"]
    assert np.argwhere(~np.isfinite(found)).tolist() == [[0, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
def test_few_output_channels(each_isa, outputs):
    lanes = each_isa.machine.isa.lanes
    for channels, width in zip((lanes, 2 * lanes + 3, 513 * lanes + 1), (16, 7, 1), strict=True):
        check(each_isa, conv([1, channels, 2, width], [outputs, channels, 2, 3], padding_l=[0, 1]))


@pytest.mark.parametrize("dtypes", [("f32", "f16"), ("u8", "s8")], ids=str)
def test_few_output_channels_take_vectors_along_the_inputs(engine, dtypes):
    spec = conv([2, 70, 9], [2, 70, 3], dtypes=dtypes, post_ops=POST_OPS)
    assert {microkernel.nr for microkernel in products(engine, spec)} == {2}
    check(engine, spec)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(64, 16, 0), (21, 8, 3), (9, 12, 1)])
def test_the_phases_of_a_deconvolution_share_a_product(engine, kernel, stride, padding):
    options = {"kind": "deconvolution", "strides": [2, stride], "padding_l": [0, padding]}
    per_pixel = [{"kind": "binary", "alg": "add", "mask": 8}, *POST_OPS]
    shapes = ([2, 9, 2, 6], [3, 9, 2, kernel])
    assert len(products(engine, conv(*shapes, **options))) <= 2 * 4
    for tag, outputs in itertools.product(("axb", "abx"), (1, 3)):
        check(
            engine, conv(shapes[0], [outputs, *shapes[1][1:]], tag, post_ops=per_pixel, **options)
        )
    zero_points = {"src": 2, "weights": 1}
    check(engine, conv(*shapes, dtypes=("s8", "u8"), zero_points=zero_points, **options))
