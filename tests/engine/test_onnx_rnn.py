"""ONNX's recurrent operators."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import primd
from tests.graphs import weights
from tests.onnx_models import assert_agrees, saved

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(operator, inputs, **attributes):
    """It has 5 inputs and 6 hidden channels. `inputs` are the optional ones that it gets."""
    rows, directions = 6 * GATES[operator], 1 + (attributes.get("direction") == "bidirectional")
    dims = {"w": (rows, 5), "r": (rows, 6), "b": (2 * rows,), "p": (18,)}
    order = ["x", "w", "r", "b", "lengths", "h", *["c", "p"] * (operator == "LSTM")]
    given = [name if name in ("x", "w", "r", *inputs) else "" for name in order]
    outputs = ["y", "y_h", *["y_c"] * (operator == "LSTM")]

    def declared(names):
        types = (TensorProto.INT32 if x == "lengths" else TensorProto.FLOAT for x in names)
        shapes = ([None] * {"lengths": 1, "y": 4}.get(x, 3) for x in names)
        return list(map(helper.make_tensor_value_info, names, types, shapes))

    graph = helper.make_graph(
        [helper.make_node(operator, given, outputs, hidden_size=6, **attributes)],
        "layer",
        declared([x for x in given if x and x not in dims]),
        declared(outputs),
        [numpy_helper.from_array(weights(directions, *dims[x]), x) for x in dims if x in given],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.fixture
def load(in_process, tmp_path):
    return lambda proto: in_process.load("rnn", saved(proto, tmp_path / "rnn.onnx"))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "more"),
    [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})],
)
def test_onnx_operators(load, operator, more, direction):
    proto = layer(operator, "bhcp", direction=direction, **more)
    model, directions = load(proto), 1 + (direction == "bidirectional")
    for steps, batch in ((4, 3), (1, 1), (9, 2), (11, 2)):
        inputs = {x.name: weights(directions, batch, 6) for x in proto.graph.input}
        inputs["x"] = weights(steps, batch, 5)
        assert_agrees(model(**inputs), proto, **inputs)


@pytest.mark.parametrize("operator", GATES)
def test_a_short_row_gives_what_it_would_alone(load, operator):
    model = load(layer(operator, ["b", "lengths"], direction="bidirectional"))
    x, lengths = weights(7, 3, 5), np.int32([7, 2, 4])
    result = model(x=x, lengths=lengths)
    for row, length in enumerate(lengths):
        alone = model(x=x[:length, row : row + 1], lengths=lengths[row : row + 1])
        np.testing.assert_array_equal(result["y"][:length, :, row], alone["y"][:, :, 0])
        np.testing.assert_array_equal(result["y_h"][:, row], alone["y_h"][:, 0])
        assert not result["y"][length:, :, row].any()
    with pytest.raises(primd.Error, match="lengths holds 8"):
        model(x=x, lengths=lengths + 1)


def test_activations_come_in_any_case(load):
    proto = layer("GRU", "b", activations=["sigmoid", "Tanh"])
    assert load(proto)(x=weights(2, 1, 5))["y"].shape == (2, 1, 1, 6)


def test_what_a_layer_lacks_is_listed(load):
    proto = layer("LSTM", "", clip=3.0, input_forget=1, activations=["HardSigmoid", "Tanh", "Tanh"])
    with pytest.raises(primd.Error, match=r"hardsigmoid tanh tanh.*input_forget = 1.*'clip'"):
        load(proto)


@pytest.mark.parametrize(("name", "dims"), [("p", (1, 24)), ("b", (48,)), ("w", (1, 30, 5))])
def test_a_tensor_of_the_wrong_size_is_named(load, name, dims):
    proto = layer("LSTM", "bp")
    tensor = next(x for x in proto.graph.initializer if x.name == name)
    tensor.CopyFrom(numpy_helper.from_array(weights(*dims), name))
    with pytest.raises(primd.Error, match=f"{name.upper()} needs"):
        load(proto)


@pytest.mark.parametrize("length", [-1, 2**31 - 1])
def test_a_bad_length_is_quoted(load, length):
    with pytest.raises(primd.Error, match=f"lengths holds {length},"):
        load(layer("RNN", ["lengths"]))(x=weights(3, 2, 5), lengths=np.int32([0, length]))
