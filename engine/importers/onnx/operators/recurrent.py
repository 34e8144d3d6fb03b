"""RNN, GRU and LSTM. ONNX stacks a layer's gates along the rows of a matrix, in its own order."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value, concatenate
from primd.engine.layout.dtypes import DType

_DIRECTIONS = {"forward": "left2right", "reverse": "right2left", "bidirectional": "concat"}
_SWAP = (1, 0, 2)


class _Attributes(NamedTuple):
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    layout: Literal[0, 1] = 0
    hidden_size: int = 0
    # No activation that primd has reads these.
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()


@operator("RNN", attributes=_Attributes)
def rnn(
    g: Graph,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    activations: Literal[
        "tanh", "relu", "sigmoid", "tanh tanh", "relu relu", "sigmoid sigmoid"
    ] = "tanh",
    **given: Any,
) -> list[Value]:
    bias = _summed_biases(_by_gate("B", b, r, 2)) if b else None
    activation = activations.split()[0].replace("sigmoid", "logistic")
    inputs = _matrices(w, r, [0]) | {"bias": bias, "lengths": lengths}
    return _layer(g, x, [h], inputs, _Attributes(**given), alg="vanilla_rnn", activation=activation)


@operator("GRU", attributes=_Attributes)
def gru(
    g: Graph,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    activations: Literal["sigmoid tanh", "sigmoid tanh sigmoid tanh"] = "sigmoid tanh",
    linear_before_reset: int = 0,
    **given: Any,
) -> list[Value]:
    bias = None
    if b:
        biases = _by_gate("B", b, r, 6)
        bias = _summed_biases(biases)
        if linear_before_reset:  # the last gate's two stay apart, as the reset gate scales one
            bias = concatenate([bias.slice(2, 0, 2), _in_order(biases, [2, 5]).to(bias.dtype)], 2)
    inputs = _matrices(w, r, [0, 1, 2]) | {"bias": bias, "lengths": lengths}
    alg = "lbr_gru" if linear_before_reset else "vanilla_gru"
    return _layer(g, x, [h], inputs, _Attributes(**given), alg=alg)


@operator("LSTM", attributes=_Attributes)
def lstm(
    g: Graph,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    p: Value | None = None,
    *,
    activations: Literal[
        "sigmoid tanh tanh", "sigmoid tanh tanh sigmoid tanh tanh"
    ] = "sigmoid tanh tanh",
    input_forget: Literal[0] = 0,
    **given: Any,
) -> list[Value]:
    order = [0, 2, 3, 1]  # ONNX has the output gate second
    inputs = _matrices(w, r, order) | {
        "bias": _in_order(_summed_biases(_by_gate("B", b, r, 8)), order) if b else None,
        "weights_peephole": _in_order(_by_gate("P", p, r, 3), [0, 2, 1]) if p else None,
        "lengths": lengths,
    }
    return _layer(g, x, [h, c], inputs, _Attributes(**given), alg="vanilla_lstm")


def _layer(
    g: Graph,
    x: Value,
    states: list[Value | None],
    inputs: dict[str, Value | None],
    attributes: _Attributes,
    **options: str,
) -> list[Value]:
    def time_first(value: Value) -> Value:
        return value.transpose(_SWAP) if attributes.layout else value

    weights = inputs["weights_iter"]
    assert weights
    _, directions, hidden, *_ = weights.dims
    if attributes.hidden_size not in (0, hidden):
        raise ValueError(f"hidden_size is {attributes.hidden_size}, but R has {hidden} columns")
    suffixes = ("iter", "iter_c")[: len(states)]
    for suffix, state in zip(suffixes, states, strict=True):
        inputs[f"src_{suffix}"] = time_first(state).with_rank(4) if state else None
    outputs = ["dst_layer", *(f"dst_{suffix}" for suffix in suffixes)]
    y, *last = g.step_giving(
        outputs,
        "rnn",
        {"src_layer": time_first(x), **inputs},
        direction=_DIRECTIONS[attributes.direction],
        **options,
        **{name: {"dtype": str(x.dtype)} for name in outputs},
    )
    y = y.reshape((*y.dims[:2], directions, hidden))
    y = y.transpose((1, 0, 2, 3) if attributes.layout else (0, 2, 1, 3))
    return [y, *(time_first(state.without([0])) for state in last)]


def _by_gate(name: str, stacked: Value, r: Value, gates: int) -> Value:
    """[D, gates * H, ...] as [1, D, gates, H, ...]."""
    hidden, rank = r.dims[-1], 3 if name in "WR" else 2
    if stacked.rank != rank or stacked.dims[1] != gates * hidden:
        raise ValueError(f"{name} needs {rank} dims, of which the second is {gates} * {hidden}")
    return stacked.reshape((1, stacked.dims[0], gates, hidden, *stacked.dims[2:]))


def _in_order(gates: Value, order: list[int]) -> Value:
    if order == list(range(gates.dims[2])):
        return gates
    return concatenate([gates.slice(2, gate, gate + 1) for gate in order], 2)


def _matrices(w: Value, r: Value, order: list[int]) -> dict[str, Value | None]:
    return {
        name: _in_order(_by_gate(letter, matrix, r, len(order)), order).transpose((0, 1, 4, 2, 3))
        for name, letter, matrix in (("weights_layer", "W", w), ("weights_iter", "R", r))
    }


def _summed_biases(b: Value) -> Value:
    """ONNX has two biases for each gate: the input's, and the state's."""
    gates = b.dims[2] // 2
    first, second = b.slice(2, 0, gates), b.slice(2, gates, 2 * gates)
    return first.combine("add", second, dtype=DType.f32)
