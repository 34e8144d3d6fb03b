"""Memory descriptors: strides, blocks, views and dtypes."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from primd.engine.catalog import describe
from primd.engine.layout.dtypes import DType
from primd.engine.reference.rounding import rounded
from primd.schemas.errors import InvalidArgument
from tests.harness import check, create, reordered
from tests.strategies import DTYPES, descriptors, shapes, strides


def random_bits(md):
    bits = np.random.default_rng(0).integers(0, 256, md.nbytes, np.uint8)
    return bits.view(md.dtype.numpy).reshape(md.shape)


@given(data=st.data())
def test_strides_mean_what_they_do_in_numpy(engine, data):
    dims = data.draw(shapes(empty=False))
    steps, offset = data.draw(strides(dims, output=False)), data.draw(st.integers(0, 5))
    buffer = np.arange(
        offset + 1 + sum((n - 1) * s for n, s in zip(dims, steps, strict=True)), dtype="f4"
    )
    found = reordered(engine, {"dims": dims, "strides": steps, "offset": offset}, {}, buffer)
    np.testing.assert_array_equal(found, as_strided(buffer[offset:], dims, [4 * s for s in steps]))


@given(data=st.data())
def test_an_output_is_refused_exactly_when_it_overlaps(data):
    dims = data.draw(st.lists(st.integers(1, 4), min_size=2, max_size=3))
    steps = [data.draw(st.integers(0, 9)) for _ in dims]
    offsets = [np.dot(index, steps) for index in itertools.product(*map(range, dims))]
    spec = {"kind": "reorder", "src": dims, "dst": {"strides": steps}}
    if len(set(offsets)) == len(offsets):
        assert describe(spec)["dst"].shape == (max(offsets) + 1,)
    else:
        with pytest.raises(InvalidArgument, match="overlaps"):
            describe(spec)


@given(data=st.data())
def test_round_trips_keep_every_bit(each_isa, data):
    dims, dtype = data.draw(shapes(most=5)), st.just(data.draw(st.sampled_from(DTYPES)))
    plain = {"dims": dims, "dtype": data.draw(dtype)}
    stops = [
        plain,
        *(data.draw(descriptors(dims, output=True, dtype=dtype)) for _ in range(2)),
        plain,
    ]
    x = start = random_bits(describe({"kind": "reorder", "src": plain})["src"])
    for src, dst in itertools.pairwise(stops):
        x = reordered(each_isa, src, dst, x)
    assert x.tobytes() == start.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_rounding_and_saturation(each_isa, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view("f2").astype("f4")
    near = halves.view("u4")[:, None] + np.array([0, 0xFFF, 0x1000, 0x1001, 0x8000], "u4")
    tops = (np.arange(2**16, dtype="u4") << 16)[:, None] + np.array(
        [0, 0x7FFF, 0x8000, 0x8001], "u4"
    )
    x = np.concatenate([near.ravel(), tops.ravel()]).view("f4")
    with np.errstate(all="ignore"):
        found = reordered(each_isa, [x.size], {"dtype": dtype}, x)
        expected = rounded(x.astype("f8"), DType(dtype))
        np.testing.assert_array_equal(found.astype("f8"), expected.astype("f8"))


@pytest.mark.parametrize("dtype", ["u8", "s8"])
def test_whole_lines_of_bytes_saturate_and_take_nan_as_0(each_isa, dtype):
    src = np.resize(np.float32([np.nan, -np.inf, np.inf, -3e9, 4e4, -129.5, 254.5, 0.5, -1.5]), 200)
    check(each_isa, {"kind": "reorder", "src": [200], "dst": {"dtype": dtype}}, {"src": src})


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_every_narrow_float_widens_exactly(each_isa, name, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    found = reordered(each_isa, {"dims": [x.size], "dtype": name}, {"dtype": "f32"}, x)
    np.testing.assert_array_equal(found, x.astype("f4"))


@pytest.mark.parametrize(
    ("src", "dst"), list(itertools.permutations(["nchw", "nhwc", "nChw8c", "nChw16c"], 2))
)
def test_common_pairs_across_tiles(each_isa, src, dst):
    check(
        each_isa,
        {"kind": "reorder", "src": {"dims": [2, 99, 19, 23], "tag": src}, "dst": {"tag": dst}},
    )


def test_blocks_that_cut_each_other_finely(engine):
    src = {"dims": [40] * 3, "tag": "ABC2a2b2c"}
    check(
        engine,
        {"kind": "binary", "alg": "add", "src0": src, "src1": {**src, "tag": "ABC23a23b23c"}},
    )


def test_gaps_are_the_callers_and_padding_is_zero(engine):
    dst = {"dims": [2, 11], "tag": "aB8b", "view": {"dims": [1, 5], "offsets": [1, 6]}}
    inputs = {"src": np.ones((1, 5), "f4"), "dst": np.full((2, 2, 8), 7, "f4")}
    found = check(engine, {"kind": "reorder", "src": [1, 5], "dst": dst}, inputs)["dst"]
    assert found.reshape(2, 16).tolist() == [[7] * 11 + [0] * 5, [7] * 6 + [1] * 5 + [0] * 5]


@pytest.mark.parametrize(
    "src1",
    [
        {"dims": [2, 4], "strides": [16, 4]},
        {"dims": [5, 9], "view": {"dims": [2, 4], "offsets": [1, 3]}},
    ],
)
def test_strides_and_views_stay_vectorised(engine, src1):
    spec = {
        "kind": "binary",
        "alg": "add",
        "src0": {"dims": [2, 4], "strides": [4, 1]},
        "src1": src1,
    }
    check(engine, spec)
    (kernel,) = create(engine, spec).program.kernels
    assert kernel.recipe.epilogue.lanes >= 4
