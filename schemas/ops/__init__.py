"""One model for each kind of primitive."""

from typing import get_args

from schemas.base import suggestion, validated
from schemas.errors import InvalidArgument, brief
from schemas.ops.base import Spec
from schemas.ops.binary import BinarySpec
from schemas.ops.concat import ConcatSpec
from schemas.ops.convolution import ConvolutionSpec
from schemas.ops.eltwise import EltwiseSpec
from schemas.ops.gather import GatherSpec
from schemas.ops.graph import GraphSpec
from schemas.ops.inner_product import InnerProductSpec
from schemas.ops.lrn import LrnSpec
from schemas.ops.matmul import MatmulSpec
from schemas.ops.normalization import (
    BatchNormalizationSpec,
    GroupNormalizationSpec,
    LayerNormalizationSpec,
)
from schemas.ops.pooling import PoolingSpec
from schemas.ops.prelu import PreluSpec
from schemas.ops.reduction import ReductionSpec
from schemas.ops.reorder import ReorderSpec
from schemas.ops.resampling import ResamplingSpec
from schemas.ops.shuffle import ShuffleSpec
from schemas.ops.softmax import SoftmaxSpec
from schemas.ops.split import SplitSpec
from schemas.ops.sum import SumSpec

_MODELS: tuple[type[Spec], ...] = (
    BatchNormalizationSpec,
    BinarySpec,
    ConcatSpec,
    ConvolutionSpec,
    EltwiseSpec,
    GatherSpec,
    GraphSpec,
    GroupNormalizationSpec,
    InnerProductSpec,
    LayerNormalizationSpec,
    LrnSpec,
    MatmulSpec,
    PoolingSpec,
    PreluSpec,
    ReductionSpec,
    ReorderSpec,
    ResamplingSpec,
    ShuffleSpec,
    SoftmaxSpec,
    SplitSpec,
    SumSpec,
)
SPECS = {kind: m for m in _MODELS for kind in get_args(m.model_fields["kind"].annotation)}


def parse_spec(document: object) -> Spec:
    if not isinstance(document, dict):
        raise InvalidArgument(
            f"a spec is a JSON object, found {brief(document)}; "
            'for example {"kind": "eltwise", "alg": "relu", "src": [2, 3]}'
        )
    kind = document.get("kind")
    if not isinstance(kind, str) or kind not in SPECS:
        found = f"{brief(kind)} is not a kind of primitive" if kind else "the spec has no kind"
        raise InvalidArgument(f"{found}; {suggestion(kind, sorted(SPECS))}", field="kind")
    return validated(SPECS[kind], document)
