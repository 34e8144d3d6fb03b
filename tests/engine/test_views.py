"""The builder's operators, held to NumPy's, and what the passes make of them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import primd
from primd.engine.catalog import describe
from primd.schemas.errors import InvalidArgument
from tests.graphs import checked, creation, kinds, notes, run, self_attention, weights


def broadcast(x, dims):
    return x.broadcast_to(dims) if isinstance(x, primd.Value) else np.broadcast_to(x, dims)


def reshapes(shape):
    """Other dims for as many elements."""
    count = int(np.prod(shape))
    pairs = [(n, count // n) for n in range(1, count + 1) if count % n == 0]
    merged = [(*shape[:i], -1, *shape[i + 2 :]) for i in range(len(shape)) if count]
    return st.sampled_from([(count,), (1, *shape), shape[::-1], *pairs, *merged])


def operations(shape):
    """Each works on an array and on a value, and is exact on small whole numbers."""
    rank, table = len(shape), np.arange(3 * (shape or [1])[-1], dtype="f4").reshape(-1, 3) % 3 - 1
    index = arrays.basic_indices(shape, allow_newaxis=rank < 5, allow_ellipsis=True)
    choices = [
        st.permutations(range(rank)).map(lambda axes: lambda x: x.transpose(axes)),
        reshapes(shape).map(lambda dims: lambda x: x.reshape(dims)),
        index.map(lambda key: lambda x: x[key]),
        index.map(lambda key: lambda x: x[key]),
        st.sampled_from([lambda x: -x, lambda x: x + x, lambda x: x.T, lambda x: (x > 3) * x]),
    ]
    if rank < 5 and np.prod(shape) < 500:
        dims = (2, *(3 if n == 1 else n for n in shape))
        choices.append(st.just(lambda x: broadcast(x, dims)))
    if rank and all(shape):
        axes = st.integers(-rank, rank - 1) | st.none()
        choices.append(axes.map(lambda axis: lambda x: x.max(axis)))
        choices.append(st.sampled_from([lambda x: x @ table, lambda x: x[..., [0, -1, 0]]]))
    return st.one_of(choices)


@given(data=st.data())
@settings(max_examples=settings().max_examples * 3)
def test_any_chain_of_views_agrees_with_numpy(engine, data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, max_side=5))
    x = expected = np.arange(np.prod(shape), dtype="f4").reshape(shape) % 17
    g = primd.Graph()
    value = g.constant(x) if shape and data.draw(st.booleans()) else g.input("x", shape)
    kept = {}
    for position in range(data.draw(st.integers(1, 5))):
        operation = data.draw(operations(expected.shape))
        value, expected = operation(value), np.asarray(operation(expected))
        assert value.shape == expected.shape
        if data.draw(st.integers(0, 3)) == 0:
            kept[f"y{position}"] = value, expected
    kept["y"] = value, expected
    spec = g.spec({name: value for name, (value, _) in kept.items()})
    inputs = {"x": x} if spec["inputs"] else {}
    outputs = run(
        engine, {**spec, "fuse": data.draw(st.sampled_from([True] * 3 + [False]))}, **inputs
    )
    for name, (_, expected) in kept.items():
        np.testing.assert_array_equal(outputs[name], expected, strict=True)


@pytest.mark.parametrize("tag", ["nhwc", "nChw8c"])
def test_views_see_logical_dims_whatever_the_layout(engine, tag):
    g = primd.Graph()
    x = g.input("x", [2, 11, 3, 4], tag=tag)
    views = [
        x.reshape(2, -1),
        x.transpose(3, 1, 0, 2),
        x[:, 9:2:-2],
        x[1, 5:],
        x.broadcast_to(2, *x.shape),
    ]
    checked(engine, g.spec({f"y{i}": view * 2 for i, view in enumerate(views)}))


def test_attention_copies_nothing(each_isa):
    g = primd.Graph()
    y = self_attention(g.input("x", [2, 7, 32]), 4, weights(32, 96), g.constant(weights(32, 32)).T)
    primitive = checked(each_isa, g.spec(y=y))
    assert kinds(primitive) == ["matmul", "attention", "matmul"]


def sigmoid(h):
    return h.apply("logistic")


@pytest.mark.parametrize(
    "activation",
    [
        lambda h: h * sigmoid(h),
        lambda h: sigmoid(1.702 * h) * h,
        lambda h: 0.5 * h * (1 + (0.8 * (h + 0.044715 * h**3)).apply("tanh")),
        lambda h: h.apply("tanh") - sigmoid(h),
        lambda h: h._graph.where(h > 0, h, 0.1 * h),
        lambda h: 1 / (1 + abs(h)),
    ],
)
def test_an_expression_that_reads_a_product_twice_fuses_into_it(engine, activation):
    g = primd.Graph()
    h = g.input("x", [9, 20]) @ weights(20, 37) + weights(37)
    primitive = checked(engine, g.spec(y=activation(h)))
    assert kinds(primitive) == ["matmul"], notes(primitive)
    assert len(primitive.program.kernels) == 1


def test_rank_0_goes_in_and_comes_out(engine):
    g = primd.Graph()
    s, x = g.input("s", []), g.input("x", [2, 3])
    spec = g.spec(same=s, twice=2 * s, total=x.sum() - s, scaled=x * s, dot=x[0] @ x[1])
    x = np.arange(6, dtype="f4").reshape(2, 3)
    outputs = run(engine, spec, s=np.array(3, "f4"), x=x)
    assert {name: y.tolist() for name, y in outputs.items()} == {
        "same": 3,
        "twice": 6,
        "total": 12,
        "scaled": (3 * x).tolist(),
        "dot": 14,
    }
    checked(engine, spec)
    with pytest.raises(InvalidArgument, match="send one number"):
        run(engine, spec, s=x, x=x)


def test_integers_stay_exact(engine):
    g = primd.Graph()
    ids, bytes_ = g.input("ids", [2], dtype="s32"), g.input("bytes", [2], dtype="u8")
    large = 2**24 + 1
    spec = g.spec(
        next=ids + 2, minus=-ids, same=ids == large, total=bytes_.sum(), masked=(ids > 1) * 0.5
    )
    outputs = run(engine, spec, ids=np.int32([large, large - 1]), bytes=np.uint8([200, 201]))
    assert {name: y.tolist() for name, y in outputs.items()} == {
        "next": [large + 2, large + 1],
        "minus": [-large, 1 - large],
        "same": [1, 0],
        "total": 401,
        "masked": [0.5, 0.5],
    }


def test_a_view_that_must_be_copied_says_so(engine):
    g = primd.Graph()
    y = g.input("x", [4, 6]).T.reshape(-1).apply("exp")
    assert "(view) copies" in notes(creation(engine, g.spec(y=y)).primitive)


@pytest.mark.parametrize(
    ("step", "field", "words"),
    [
        ({"kind": "reshape", "dims": [4]}, "dims", "has 6 elements"),
        ({"kind": "reshape", "dims": [-1, -1]}, "dims", "-1 twice"),
        ({"kind": "reshape", "dims": ["n"]}, "dims.0", "no input has a dim named 'n'"),
        ({"kind": "transpose", "axes": [0, 0]}, "axes", "each of its dims once"),
        ({"kind": "slice", "axis": 2}, "axis", "outside"),
        ({"kind": "slice", "step": 0}, "step", "step is 0"),
        ({"kind": "broadcast", "dims": [2, 4]}, "dims", "does not broadcast"),
        ({"kind": "transpose", "post_ops": [{"kind": "sum"}]}, "post_ops", "add a step"),
    ],
)
def test_a_wrong_view_is_refused(step, field, words):
    steps = [{**step, "args": {"src": "x", "dst": "y"}}]
    with pytest.raises(InvalidArgument, match=words) as refusal:
        describe({"kind": "graph", "inputs": {"x": [2, 3]}, "steps": steps, "outputs": ["y"]})
    assert refusal.value.field == f"steps.0.{field}"
