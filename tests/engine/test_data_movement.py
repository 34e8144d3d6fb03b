"""Concat, split, sum and gather, and the primitives that are nested in them."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.schemas.errors import InvalidArgument
from tests.harness import check, create, new_engine, run_guarded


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
