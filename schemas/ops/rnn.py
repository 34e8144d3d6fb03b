from typing import Annotated, Literal, get_args

from primd.schemas.base import one_of
from primd.schemas.descriptor import IndexMd, Md
from primd.schemas.ops.base import Spec

_Alg = Literal[
    "vanilla_rnn", "vanilla_lstm", "vanilla_gru", "lbr_gru", "vanilla_augru", "lbr_augru"
]  # fmt: skip
_Direction = Literal["left2right", "right2left", "concat", "sum"]
_Activation = Literal["tanh", "relu", "logistic"]
LONG_DIRECTIONS = {
    name: f"{'uni' if '2' in name else 'bi'}directional_{name}" for name in get_args(_Direction)
}
_SHORT_ALGS = {name: f"vanilla_{name}" for name in ("rnn", "lstm", "gru", "augru")}


class RnnSpec(Spec):
    """A stack of recurrent layers, with oneDNN's cells, arguments and order of gates."""

    kind: Literal["rnn"]
    alg: Annotated[_Alg, one_of(get_args(_Alg), **_SHORT_ALGS)]
    direction: Annotated[
        _Direction, one_of(LONG_DIRECTIONS, **{long: x for x, long in LONG_DIRECTIONS.items()})
    ] = "left2right"
    activation: Annotated[_Activation, one_of(get_args(_Activation), "eltwise_")] = "tanh"
    src_layer: Md | None = None
    src_layer_attention: Md | None = None
    src_iter: Md | None = None
    src_iter_c: Md | None = None
    weights_layer: Md | None = None
    weights_iter: Md | None = None
    weights_peephole: Md | None = None
    weights_projection: Md | None = None
    bias: Md | None = None
    lengths: IndexMd | None = None
    dst_layer: Md | None = None
    dst_iter: Md | None = None
    dst_iter_c: Md | None = None


def gates_of(alg: str) -> int:
    return 1 if alg.endswith("rnn") else 4 if alg.endswith("lstm") else 3


def directions_of(direction: str) -> int:
    return 2 if direction in ("concat", "sum") else 1
