"""The graph builder as its users meet it."""

import numpy as np
import pytest

import primd

W = np.arange(12, dtype="f4").reshape(3, 4)


def test_shapes_are_known_while_building():
    g = primd.Graph()
    x = g.input("x", ["batch", "length", 3], dtype="f16")
    batch, length, _ = x.shape
    assert (x.shape, x.ndim, x.dtype) == (("batch", "length", 3), 3, np.float16)
    assert (x @ W).shape == ("batch", "length", 4)
    assert x.reshape(batch * length, -1).shape == ("batch * length", 3)
    assert x[:, 1:, None, 0].shape == ("batch", "length - 1", 1)
    assert x[:, :8].shape == ("batch", "min(length, 8)", 3)
    assert x[:, length - 1].shape == ("batch", 3)
    assert g.constant(primd.StoredTensor("0" * 32, "FP32", (5, 6))).T.shape == (6, 5)
    assert g.constant(W).read([2, 6], tag="ba").mT.shape == (6, 2)
    assert repr(x.sum(1)) == "<primd.Value f16[batch, 3]>"


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x @ W.T, primd.Error, "K = 3"),
        (lambda x: x.reshape(5), primd.Error, "has 6 elements"),
        (lambda x: x[2], IndexError, "outside axis 0"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[[0], [1]], IndexError, "two steps"),
        (lambda x: x[np.array([True, False])], IndexError, "must be integers"),
        (lambda x: x[0.5], IndexError, "must be integers"),
        (lambda x: x[x > 0], IndexError, "must be s32.*Graph.where"),
        (lambda x: x + None, TypeError, "of type NoneType"),
        (lambda x: x @ 2, TypeError, "no single number"),
        (lambda x: x / primd.Graph().input("z", ["n"]).shape[0], TypeError, "named dim n"),
        (lambda x: primd.Graph().input("z", "batch"), TypeError, "must be a list"),
        (lambda x: x.sum(2), np.exceptions.AxisError, "axis 2"),
        (lambda x: bool(x > 0), TypeError, "until the graph runs"),
        (lambda x: np.asarray(x), TypeError, "has no data"),
        (lambda x: x + primd.Graph().input("x", [1]), ValueError, "another graph"),
        (lambda x: primd.Graph().spec(y=x), ValueError, "another graph"),
        (lambda x: primd.Graph().spec(y=[x]), TypeError, "output 'y' is of type list"),
    ],
)
def test_a_mistake_raises_at_its_line_and_leaves_the_graph_sound(client, mistake, error, words):
    g = primd.Graph()
    x = g.input("x", [2, 3])
    with pytest.raises(error, match=words):
        mistake(x)
    assert (x @ W).shape == (2, 4)
    assert client.execute(g.spec(y=-x.T), x=W[:2, :3])["y"].tolist() == (-W[:2, :3].T).tolist()


def test_lists_and_arrays_of_rank_0_are_operands_as_in_numpy(client):
    def program(x, ids, where):
        return {
            "sum": x / 8 + [1, 2, 3, 4],
            "reflected": (1, 2, 3, 4) - x / 8,
            "equal": x == [0, 5, 2, 0],
            "chosen": where(x > 4, [[1], [2], [3]], x / 8),
            "exact": ids - [2**25, 2**30],
            "scalar": x.sum() * np.array(0.5),
        }

    g, ids = primd.Graph(), np.int32([1, 3])
    outputs = program(g.input("x", W.shape), g.input("ids", [2], dtype="s32"), g.where)
    found = client.execute(g.spec(outputs), x=W, ids=ids)
    for name, expected in program(W, ids, np.where).items():
        assert found[name].tolist() == expected.tolist(), name


def test_an_input_without_dims_takes_what_needs_no_shape(client):
    g = primd.Graph()
    x = g.input("x")
    with pytest.raises(ValueError, match="input 'x' has no dims"):
        x[0]
    found = client.execute(g.spec(y=((x.T @ W > 100) * 2).reshape(-1)), x=W)["y"]
    assert found.tolist() == ((W.T @ W > 100) * 2).ravel().tolist()


def test_values_still_behave_as_objects_and_comparing_them_adds_no_step():
    g = primd.Graph()
    a, b = g.input("a", [2]), g.input("b", [2])
    assert a and a in [b, a] and a not in [b, None, "a", 3] and a != b and {a: 1, b: 2}[a] == 1
    assert [step["kind"] for step in g.spec(y=a + b)["steps"]] == ["binary"]


def test_a_graph_of_the_first_release_keeps_its_id(client):
    g = primd.Graph()
    x = g.input("x", [2, 4])
    h = g.step("matmul", src=x, weights=g.constant(W).read(tag="ba"))
    left, right = g.split((1 - h / 2 + W[0, :3]).apply("relu"), 1, [1, 2])
    spec = g.spec(y=np.float32(3) * left + right, z=h.read([6]))
    assert client.create(spec).id == "d122b6a6d7c79332e8f1d59ac1c4b2f7"


def test_named_dims_on_every_route(client, http):
    g = primd.Graph()
    x = g.input("x", ["rows", 3])
    spec, inputs = g.spec(y=x @ W, total=x.sum()), {"x": W.T}
    model = client.create(spec)
    assert [(y["shape"], y["md"]["dims"]) for y in model.description["outputs"]] == [
        ([-1, 4], ["rows", 4]),
        ([], []),
    ]
    assert http.get(f"/v2/models/{model.id}").json()["inputs"][0]["shape"] == [-1, 3]
    for rows in (4, 1, 0, 4):
        for result in (model(x=W.T[:rows]), client.execute(spec, x=W.T[:rows])):
            np.testing.assert_array_equal(result["y"], W.T[:rows] @ W, strict=True)
            assert result["total"].shape == () and result["total"] == W.T[:rows].sum()
    body = {"inputs": [{"name": "x", "data": [[1, 0, 0]]}]}
    outputs = http.post(f"/v2/models/{model.id}/infer", json=body).json()["outputs"]
    assert [(y["shape"], y["data"]) for y in outputs] == [([1, 4], [0, 1, 2, 3]), ([], [1])]
    assert client.verify(spec, inputs, actual=model(inputs))["ok"]
    assert not client.verify(spec, inputs, actual={"total": np.float32(1)})["ok"]
    for measure in (client.explain, client.benchmark, client.compare):
        with pytest.raises(primd.Error, match=r'as in "dims": \{"rows": 1'):
            measure(spec)
    assert client.benchmark({**spec, "dims": {"rows": 8}}, max_ms=1)["runs"]


def test_a_graph_may_have_more_arrays_than_one_message_holds(client):
    g, ones = primd.Graph(), np.ones(1025, "f4")
    x = g.input("x", [1])
    for _ in range(1100):
        x = x + ones
    assert (client.execute(g.spec(y=x), x=[1.0])["y"] == 1101).all()
