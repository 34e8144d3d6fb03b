import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primd
from primd.engine.catalog import describe
from primd.engine.limits import DEFAULT_LIMITS
from primd.engine.model import MAX_PLANS
from primd.schemas.dims import size_of
from primd.schemas.errors import InvalidArgument, OverLimit
from tests.graphs import creation, declared, run, self_attention, weights
from tests.harness import new_engine

TABLE, POSITIONS, QKV, OUT = weights(50, 32), weights(16, 32), weights(32, 96), weights(32, 32)
FILTERS, DENSE = weights(8, 4, 3, 3), weights(64, 100)


def encoder(batch, length):
    g = primd.Graph()
    ids, mask = g.input("ids", [batch, length], dtype="s32"), g.input("mask", [batch, length])
    x = g.constant(TABLE)[ids] + g.constant(POSITIONS)[:length]
    x = g.step("layer_normalization", src=x + self_attention(x, 4, QKV, OUT))
    return g.spec(first=x[:, 0], total=(x * mask[..., None]).sum(1))


def tokens(batch, length):
    ids = np.arange(batch * length, dtype="i4").reshape(batch, length) % 50
    return {"ids": ids, "mask": (ids % 3 > 0).astype("f4")}


def dense():
    g = primd.Graph()
    return g.spec(y=g.input("x", ["rows", 64]) @ DENSE)


def rows(count):
    return {"x": np.ones((count, 64), "f4")}


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


@pytest.mark.parametrize("sizes", [(1, 1), (1, 16), (3, 5), (0, 4)])
def test_named_dims_give_the_bits_of_numbers(engine, sizes):
    named, fixed = encoder("batch", "length"), encoder(*sizes)
    assert_same_bits(run(engine, named, **tokens(*sizes)), run(engine, fixed, **tokens(*sizes)))


def test_an_image_of_any_size(engine):
    def network(*dims):
        g = primd.Graph()
        x = g.input("x", [dims[0], 4, *dims[1:]], tag="nhwc")
        x = g.step("convolution", src=x, weights=FILTERS, strides=2).apply("relu")
        x = g.step("pooling", alg="max", src=x, kernel=2, strides=2, ceil_mode=True)
        x = g.step("concat", axis=2, srcs=[x, -x])
        x = g.step("resampling", alg="nearest", src=x, dst=[*x.shape[:3], 2 * x.shape[3]])
        return g.spec(y=x.reshape(x.shape[0], 8, x.shape[2] * x.shape[3]))

    for n, h, w in [(1, 9, 12), (2, 20, 7)]:
        x = weights(n, h, w, 4)
        assert_same_bits(
            run(engine, network("n", "h", "w"), x=x), run(engine, network(n, h, w), x=x)
        )
    with pytest.raises(InvalidArgument, match=r"with n = 1, h = 2, w = 9: step 0 \(convolution\)"):
        run(engine, network("n", "h", "w"), x=weights(1, 2, 9, 4))


_BOUNDS = st.none() | st.integers(-6, 6)


@given(
    start=_BOUNDS, stop=_BOUNDS, step=st.sampled_from([1, 2, 3, -1, -2]), size=st.integers(1, 14)
)
@settings(max_examples=settings().max_examples * 10)
def test_a_slice_of_a_named_dim_never_claims_a_number_that_may_be_wrong(start, stop, step, size):
    (claimed,) = primd.Graph().input("x", ["n"])[start:stop:step].shape
    count = len(range(size)[start:stop:step])
    if count:
        assert count == (size_of(claimed, {"n": size}) if isinstance(claimed, str) else claimed)


def test_indexing_a_named_dim_that_turns_out_short():
    g, engine, x = primd.Graph(), new_engine(), np.float32([[1, 2], [3, 4]])
    value = g.input("x", ["n", 2])
    assert run(engine, g.spec(y=value[-8:4, 0]), x=x)["y"].tolist() == [1, 3]
    with pytest.raises(InvalidArgument, match=r"with n = 2.*index outside its axis"):
        run(engine, g.spec(y=value[5]), x=x)


@pytest.mark.parametrize("name", ["in", "None", "min", "_n"])
def test_any_name_takes_arithmetic(name):
    g = primd.Graph()
    x = g.input("x", [name, 2])[:3]
    found = run(new_engine(), g.spec(y=x.reshape(2 * x.shape[0])), x=np.ones((5, 2), "f4"))
    assert found["y"].shape == (6,)


@pytest.mark.parametrize("free", [None, -1])
def test_a_free_dim_without_a_name_is_told_to_take_one(free):
    with pytest.raises(primd.Error, match='a name such as "batch"'):
        primd.Graph().input("x", [free, 2])[0]


def test_a_model_is_one_entry_whose_plans_share_their_weights():
    engine = new_engine()
    model = creation(engine, dense()).created
    assert engine.cache.bytes >= DENSE.nbytes
    first = weakref.ref(creation(engine, dense(), rows(2)).primitive)
    for count in range(3, MAX_PLANS + 9):
        assert not creation(engine, dense(), rows(count)).hit
    assert creation(engine, dense(), rows(MAX_PLANS)).hit
    assert (len(engine.cache), engine.cache.misses) == (1, 1)
    assert sum(size >= DENSE.nbytes for size in engine.cache.blocks().values()) == 1
    assert len(model.plans) == MAX_PLANS and first() is None


def test_a_models_plans_keep_to_the_limits_together():
    g = primd.Graph()
    x = g.input("x", ["rows", 64])
    spec = g.spec(y=x + (g.constant(np.ones((2048, 64), "f4")) * 2)[: x.shape[0]])
    engine = new_engine(limits=replace(DEFAULT_LIMITS, max_packed_bytes=1 << 20))
    for count in range(1000, 1010):  # all read one folded constant
        creation(engine, spec, rows(count))
    assert 0 < engine.cache.bytes <= 1 << 20 and creation(engine, spec, rows(1009)).hit
    engine = new_engine(limits=replace(DEFAULT_LIMITS, max_plan_bytes=50_000))
    plans = creation(engine, dense()).created.plans
    for count in range(2, 30):
        creation(engine, dense(), rows(count))
    assert 0 < sum(x.plan_bytes for _, x in plans.items()) <= 50_000


def test_a_refused_call_leaves_nothing_and_harms_no_other():
    engine = new_engine(capacity=1, limits=replace(DEFAULT_LIMITS, max_output_bytes=40_000))
    kept = engine.create(describe({"kind": "softmax", "src": [2]})).primitive
    with pytest.raises(OverLimit, match="with rows = 101: bytes of output"):
        creation(engine, dense(), rows(101))
    assert engine.cache.peek(kept.problem.id) is kept

    def call(count):
        try:
            return len(run(engine, dense(), **rows(count))["y"])
        except OverLimit:
            return None

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, [101, 5, 102, 6, 5, 7])) == [None, 5, None, 6, 5, 7]


def test_an_evicted_model_frees_its_weights():
    engine = new_engine(capacity=1)
    g = primd.Graph()
    spec = g.spec(y=g.input("x", ["rows", 64]) @ weights(64, 99))
    gc.disable()
    try:
        sizes = creation(engine, spec, rows(3)).primitive.packed
        packed = weakref.ref(max(sizes, key=sizes.get))
        del sizes
        engine.create(describe({"kind": "softmax", "src": [2]}))
        assert packed() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("shape", [(3, 64), (192,), (1, 3, 64), (3, 64, 1)])
def test_an_input_may_be_flat_or_have_dims_of_size_1(engine, shape):
    assert run(engine, dense(), x=np.ones(shape, "f4"))["y"].shape == (3, 100)


@pytest.mark.parametrize(
    ("inputs", "field", "words"),
    [
        (
            {**tokens(2, 3), "mask": np.ones((2, 4), "f4")},
            "mask",
            "length is 4, but it is 3 in ids",
        ),
        ({"ids": np.int32([1]), "mask": np.float32([1])}, "ids", r"the form \[batch, length\]"),
        ({"ids": tokens(2, 3)["ids"]}, "mask", r"missing; send it as f32 of shape \[batch, length"),
        (tokens(1, 17), "steps.2", "with batch = 1, length = 17: step 2"),
    ],
)
def test_wrong_sizes_are_refused(engine, inputs, field, words):
    with pytest.raises(InvalidArgument, match=words) as refusal:
        run(engine, encoder("batch", "length"), **inputs)
    assert refusal.value.field.startswith(field)


def test_the_canonical_spec_reads_back_and_dims_fix_it():
    named = declared(encoder("batch", "length"))[0]
    assert describe(named).document == named
    assert describe({**named, "dims": {"length": 5}}).dim_names == ("batch",)
    fixed = describe({**named, "dims": {"batch": 2, "length": 5}})
    assert fixed.id == describe(declared(encoder(2, 5))[0]).id
    with pytest.raises(InvalidArgument, match="did you mean 'batch'"):
        describe({**named, "dims": {"bach": 2}})


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"x": ["n", 3], "z": ["m", 3]}, "broadcast"),
        ({"x": ["2 * n"], "z": [1]}, "is not a dim"),
        ({"x": {"dims": ["n", 8], "tag": "aB8b"}, "z": [1]}, "plain tag"),
    ],
)
def test_a_wrong_declaration_is_refused_at_creation(inputs, words):
    step = {"kind": "binary", "alg": "add", "args": {"src0": "x", "src1": "z", "dst": "y"}}
    with pytest.raises(InvalidArgument, match=words):
        describe({"kind": "graph", "inputs": inputs, "steps": [step], "outputs": ["y"]})
