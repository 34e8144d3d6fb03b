import numpy as np
import pytest

from benchmarks.problems import CONVOLUTION
from primd.engine.catalog import describe
from primd.engine.ir.verbose import timed
from primd.schemas.errors import InvalidArgument
from tests.engine.descriptions import assert_refused
from tests.harness import check, create


def conv(src, weights, tag="abx", **more):
    spec = {"kind": "convolution", "src": {"dims": src, "tag": tag}, "weights": weights}
    return {**spec, "dst": {"tag": tag}, **more}


@pytest.mark.parametrize("masks", [[1], [3], [14], [1, 3, 14]], ids=str)
def test_the_resnet_stem_with_broadcast_adds(engine, masks):
    ops = [{"kind": "binary", "alg": "add", "mask": mask} for mask in masks]
    spec = conv([2, 3, 224, 224], [64, 3, 7, 7], strides=2, padding_l=3, post_ops=ops)
    names = {1: "per_mb", 3: "spatial", 14: "batch"}
    assert list(describe(spec).broadcasts.values()) == [names[mask] for mask in masks]
    check(engine, spec, bound=["weights"])


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize(
    ("src", "weights", "options"),
    [
        ([2, 70, 19, 17], [37, 70, 3, 3], {"padding_l": 1}),
        ([1, 600, 7, 7], [530, 600, 1, 1], {}),
        ([2, 20, 21, 22], [33, 20, 1, 1], {"strides": 2}),
        ([1, 530, 9, 23], [530, 1, 3, 5], {"groups": 530, "padding_l": [1, 2]}),
        ([1, 9, 300, 300], [9, 1, 3, 3], {"groups": 9, "strides": [7, 1], "dilations": 2}),
        ([1, 40, 9, 9], [8, 40, 3, 3], {"padding_l": 8, "dilations": 8}),
        ([1, 12, 9, 8], [20, 12, 4, 4], {"kind": "deconvolution", "strides": 2, "padding_l": 1}),
        ([1, 4, 3, 3], [5, 4, 2, 2], {"kind": "deconvolution", "strides": 5, "dilations": 2}),
    ],
)
def test_each_path_across_its_tiles(engine, tag, src, weights, options):
    ops = [{"kind": "sum"}, {"kind": "prelu", "mask": 2}]
    check(engine, conv(src, weights, tag, bias=weights[:1], post_ops=ops, **options))


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
@pytest.mark.parametrize("dtype", ["f32", "s8"])
def test_taps_in_the_padding_are_skipped_across_blocks_and_passes(engine, tag, dtype):
    spec = conv([3, 700, 11, 13], {"dims": [70, 700, 3, 3], "dtype": dtype}, tag, padding_l=[1, 4])
    spec["src"]["dtype"] = dtype
    assert "are skipped" in "".join(create(engine, spec).lines.dispatch)
    check(engine, spec)


def test_channels_last_src_is_not_copied_for_its_padding(engine):
    spec = conv([1, 64, 56, 56], [64, 64, 3, 3], "nhwc", padding_l=1)
    assert (
        len(create(engine, spec, {"weights": np.ones((64, 64, 3, 3), "f4")}).program.kernels) == 1
    )


@pytest.mark.parametrize("dtype", ["f32", "s8"])
def test_a_kernel_with_too_many_edge_cases_gets_a_padded_copy(engine, dtype):
    spec = conv([2, 3, 30, 31], {"dims": [5, 3, 25, 25], "dtype": dtype}, padding_l=12)
    spec["src"]["dtype"] = dtype
    assert "are skipped" not in "".join(create(engine, spec).lines.dispatch)
    check(engine, spec)


def test_scratch_stays_within_src_plus_dst(engine):
    wide = conv([1, 256, 33, 33], [64, 256, 3, 3], "nhwc", padding_l=24, dilations=24)
    for spec in [wide, *(case.spec for case in CONVOLUTION)]:
        problem = describe(spec)
        primitive = create(engine, spec, {"weights": np.zeros(problem["weights"].shape, "f4")})
        nested = (describe({"problem": timed("exec", x.line, 0)}) for x in primitive.lines.sections)
        reordered = sum(reorder["dst"].nbytes for reorder in nested)
        budget = problem["src"].nbytes + problem["dst"].nbytes
        assert primitive.program.scratch_bytes - reordered <= budget
        assert reordered <= budget


def test_spellings_of_one_convolution_share_an_id_and_both_shapes_are_taken(engine):
    flat = conv([1, 4, 8, 8], [6, 2, 3, 3], groups=2, strides=2, scales={"weights": 1})
    grouped = conv(
        [1, 4, 8, 8], [2, 3, 2, 3, 3], strides=[2, 2], dilations=1, scales={"weights": 3}
    )
    assert describe(flat).id == describe(grouped).id
    padded = {**flat, "src": [1, 4, 7, 7]}
    assert describe(padded).id == describe({**padded, "padding_r": 1}).id
    primitive = create(engine, flat)
    for shape in [(6, 2, 3, 3), (2, 3, 2, 3, 3)]:
        inputs = {
            "src": np.ones((1, 4, 8, 8)),
            "weights": np.ones(shape),
            "scales.weights": np.ones(6),
        }
        assert (primitive.execute(inputs).outputs["dst"] == 18).all()


def test_a_deconvolution_may_be_given_a_larger_dst(engine):
    spec = conv([1, 2, 4], [3, 2, 3], kind="deconvolution", strides=2, padding_l=1)
    assert describe(spec)["dst"].dims == (1, 3, 7)
    check(engine, {**spec, "dst": [1, 3, 8]})
    with pytest.raises(InvalidArgument, match="use 7 to 8"):
        describe({**spec, "dst": [1, 3, 9]})


def test_nan_reaches_only_the_windows_that_hold_it(engine):
    src = np.ones((1, 2, 6), "f4")
    src[0, 0, 0] = np.nan
    found = check(engine, conv([1, 2, 6], [1, 2, 3], padding_l=1), {"src": src})["dst"]
    assert np.isnan(found).ravel().tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        (conv([1, 224, 224, 3], [64, 3, 7, 7], "nhwc"), "src.dims", "always N, C, H, W"),
        (conv([1, 3, 8, 8], [4, 3, 3, 3], dilations=0), "dilations", "count from 1"),
        (conv([1, 6, 8, 8], [4, 2, 3, 3], groups=3), "groups", "do not divide"),
        (conv([1, 6, 8, 8], [2, 2, 3, 3, 3], groups=3), "groups", "make them agree"),
        (conv([1, 3, 8, 8], [4, 3, 3, 3], padding_l=-1), "padding_l.0", "-1"),
        (conv([1, 3, 8, 8], [4, 3, 3, 3], strides=[1, 1, 1]), "strides", "2 spatial dims"),
        (conv([1, 3, 2, 2], [4, 3, 3, 3]), "src.dims", "spans 3"),
        (conv([1, 3, 8, 8], [4, 3, 3, 3], bias=[3]), "bias", "[4]"),
        (
            {"kind": "pooling", "alg": "max", "src": [1, 1, 4], "kernel": 2, "padding_l": 2},
            "padding_l",
            "wholly in padding",
        ),
        (
            {
                "kind": "pooling",
                "alg": "max",
                "src": [1, 1, 1],
                "kernel": 2,
                "dilations": 2,
                "padding_l": 1,
            },
            "padding_l",
            "wholly in padding",
        ),
        ({"kind": "reduction", "alg": "max", "src": [2, 0], "axes": [1]}, "src.dims", "empty axis"),
        ({"kind": "softmax", "src": [2, 3], "axis": 2}, "axis", "-2 to 1"),
        ({"kind": "group_normalization", "src": [2, 6], "groups": 4}, "groups", "do not divide"),
    ],
)
def test_the_usual_slips_are_named(spec, field, words):
    assert_refused(spec, field, words)


@pytest.mark.parametrize(
    ("spec", "dst"),
    [
        ({"kind": "convolution", "weights": [1, 1, 2], "padding_r": -1}, [3, 5, 7]),
        ({"kind": "convolution", "weights": [1, 1, 2], "padding_r": -2, "strides": 2}, [3]),
        ({"kind": "deconvolution", "weights": [1, 1, 2], "padding_r": -1}, [1, 3, 5, 7, 9, 5, 0]),
        ({"kind": "pooling", "alg": "max", "kernel": 2, "padding_r": -1}, [2, 3, 4]),
        (
            {"kind": "pooling", "alg": "avg_include_padding", "kernel": 2, "padding_r": -2},
            [1.5, 2.5],
        ),
    ],
)
def test_negative_padding_on_the_right_cuts_the_input_short(engine, spec, dst):
    spec = {**spec, "src": [1, 1, 5]}
    inputs = {"src": np.float32([[[1, 2, 3, 4, 5]]])}
    inputs |= {"weights": np.ones((1, 1, 2), "f4")} if "weights" in spec else {}
    assert check(engine, spec, inputs)["dst"].ravel().tolist() == dst
    assert describe(describe(spec).document).id == describe(spec).id
