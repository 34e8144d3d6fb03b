"""Layouts, dtypes, and the primitives that only move data."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from primd.engine.catalog import describe
from primd.engine.reference.rounding import rounded
from primd.schemas.errors import InvalidArgument
from tests.harness import check, create, new_engine, reordered, run_guarded
from tests.strategies import DTYPES, descriptors, shapes, strides


def random_bits(md):
    return (
        np.random.default_rng(0)
        .integers(0, 256, md.nbytes, np.uint8)
        .view(md.dtype.numpy)
        .reshape(md.shape)
    )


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
        expected = rounded(
            x.astype("f8"),
            describe({"kind": "reorder", "src": {"dims": [1], "dtype": dtype}})["src"].dtype,
        )
        np.testing.assert_array_equal(found.astype("f8"), expected.astype("f8"))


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


@pytest.mark.parametrize("axis", [1, -2])
@pytest.mark.parametrize("tag", ["abc", "aBc4b"])
def test_split_undoes_concat(engine, axis, tag):
    parts = {
        f"src.{i}": np.random.default_rng(i).random((4, n, 6), "f4")
        for i, n in enumerate([1, 0, 2, 3])
    }
    spec = {
        "kind": "concat",
        "axis": axis,
        "srcs": [x.shape for x in parts.values()],
        "dst": {"tag": tag},
    }
    whole = check(engine, spec, parts)["dst"]
    spec = {
        "kind": "split",
        "axis": axis,
        "indices": [1, 1, -3],
        "src": {"dims": [4, 6, 6], "tag": tag},
    }
    for found, part in zip(
        check(engine, spec, {"src": whole}).values(), parts.values(), strict=True
    ):
        np.testing.assert_array_equal(found, part)


def test_split_indices_are_numpys(engine):
    x = np.arange(6, dtype="f4")
    pieces = check(
        engine, {"kind": "split", "axis": 0, "indices": [4, 2, 99], "src": [6]}, {"src": x}
    )
    assert [p.tolist() for p in pieces.values()] == [p.tolist() for p in np.split(x, [4, 2, 99])]


def test_gaps_are_the_callers_and_padding_is_zero(engine):
    dst = {"dims": [2, 11], "tag": "aB8b", "view": {"dims": [1, 5], "offsets": [1, 6]}}
    inputs = {"src": np.ones((1, 5), "f4"), "dst": np.full((2, 2, 8), 7, "f4")}
    found = check(engine, {"kind": "reorder", "src": [1, 5], "dst": dst}, inputs)["dst"]
    assert found.reshape(2, 16).tolist() == [[7] * 11 + [0] * 5, [7] * 6 + [1] * 5 + [0] * 5]


def test_a_sum_of_hundreds(engine):
    tags = itertools.cycle(["ab", "ba", "aB8b"])
    check(
        engine, {"kind": "sum", "srcs": [{"dims": [9, 20], "tag": next(tags)} for _ in range(200)]}
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_gather_wraps_negative_indices_and_refuses_others(each_isa, axis):
    spec = {"kind": "gather", "src": [20, 20], "indices": [9], "axis": axis}
    check(each_isa, spec, {"indices": np.array([-20, 19, -1, 0, 3, 3, 7, -7, 1], "i4")})
    primitive, src = create(each_isa, spec), np.zeros((20, 20), "f4")
    for bad in (20, -21, 2**31 - 1, -(2**31)):
        with pytest.raises(InvalidArgument, match=f"index {bad} is out of range"):
            run_guarded(primitive, {"src": src, "indices": np.array([0] * 8 + [bad], "i4")})


def test_nested_primitives_are_logged_before_their_parent():
    creation = new_engine().create(
        describe({"kind": "concat", "axis": 0, "srcs": [[2, 8], [3, 8]]})
    )
    inputs = {"src.0": np.ones((2, 8), "f4"), "src.1": np.ones((3, 8), "f4")}
    for lines in (creation.lines, creation.primitive.execute(inputs, lines=True).lines):
        assert [line.split(",")[5] for line in lines] == ["reorder", "reorder", "concat"]


def test_nested_primitives_live_with_their_parent_and_not_in_the_cache():
    own = new_engine(capacity=4)
    src = {"dims": [2, 500_000], "dtype": "f16"}
    parent = create(
        own, {"kind": "split", "axis": 0, "sections": 2, "src": src, "dsts": [{"dtype": "s8"}] * 2}
    )
    assert len(own.cache) == 1
    x = np.full((2, 500_000), 3, "f2")

    def evict():
        for n in range(1, 9):
            create(own, {"kind": "eltwise", "alg": "abs", "src": [n]})
        gc.collect()

    with ThreadPoolExecutor(1) as pool:
        evicting, last = pool.submit(evict), False
        while not last:
            last = evicting.done()
            assert all((piece == 3).all() for piece in parent.execute({"src": x}).outputs.values())
    assert own.cache.peek(parent.problem.id) is None


def chosen_kernels(engine, spec):
    return create(engine, spec).lines.dispatch[-1].rpartition("chosen: runs ")[2]


@pytest.mark.parametrize("dims", [[2, 3, 40, 5], [1, 1, 1, 1]])
def test_add_and_a_sum_of_two_share_a_kernel(engine, dims):
    add = chosen_kernels(engine, {"kind": "binary", "alg": "add", "src0": dims, "src1": dims})
    assert add == chosen_kernels(engine, {"kind": "sum", "srcs": [dims, dims]})
    assert add == chosen_kernels(engine, {"kind": "sum", "srcs": [[int(np.prod(dims))]] * 2})
    assert add.startswith("map_")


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
