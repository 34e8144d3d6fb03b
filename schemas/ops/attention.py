from typing import Annotated, Literal, get_args

from primd.schemas.base import F32, one_of
from primd.schemas.descriptor import IndexMd, Md
from primd.schemas.ops.base import Spec

_Causal = Literal["none", "top_left", "bottom_right"]


class AttentionSpec(Spec):
    """softmax(scale * query @ key.mT + mask) @ value, with no matrix of scores in memory."""

    kind: Literal["attention"]
    query: Md | None = None
    key: Md | None = None
    value: Md | None = None
    mask: Md | None = None
    lengths: IndexMd | None = None
    dst: Md | None = None
    scale: F32 | None = None
    causal: Annotated[_Causal, one_of(get_args(_Causal), "causal_")] = "none"
