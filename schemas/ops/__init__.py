"""One model for each kind of primitive."""

from collections.abc import Mapping
from typing import get_args

from primd.schemas.base import suggestion, validated
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.ops.attention import AttentionSpec
from primd.schemas.ops.base import Spec
from primd.schemas.ops.binary import BinarySpec
from primd.schemas.ops.concat import ConcatSpec
from primd.schemas.ops.convolution import ConvolutionSpec
from primd.schemas.ops.cumulative import CumulativeSpec
from primd.schemas.ops.eltwise import EltwiseSpec
from primd.schemas.ops.gather import GatherElementsSpec, GatherSpec
from primd.schemas.ops.gradient import GradientSpec
from primd.schemas.ops.graph import GraphSpec
from primd.schemas.ops.inner_product import InnerProductSpec
from primd.schemas.ops.iota import IotaSpec
from primd.schemas.ops.lrn import LrnSpec
from primd.schemas.ops.matmul import MatmulSpec
from primd.schemas.ops.normalization import (
    BatchNormalizationSpec,
    GroupNormalizationSpec,
    LayerNormalizationSpec,
)
from primd.schemas.ops.pad import PadSpec
from primd.schemas.ops.pooling import PoolingSpec
from primd.schemas.ops.prelu import PreluSpec
from primd.schemas.ops.reduction import ReductionSpec
from primd.schemas.ops.reorder import ReorderSpec
from primd.schemas.ops.resampling import ResamplingSpec
from primd.schemas.ops.rnn import RnnSpec
from primd.schemas.ops.scatter import ScatterSpec
from primd.schemas.ops.shuffle import ShuffleSpec
from primd.schemas.ops.softmax import SoftmaxSpec
from primd.schemas.ops.split import SplitSpec
from primd.schemas.ops.sum import SumSpec
from primd.schemas.ops.top_k import TopKSpec
from primd.schemas.ops.views import VIEW_SPECS

_MODELS: tuple[type[Spec], ...] = (
    AttentionSpec,
    BatchNormalizationSpec,
    BinarySpec,
    ConcatSpec,
    ConvolutionSpec,
    CumulativeSpec,
    EltwiseSpec,
    GatherElementsSpec,
    GatherSpec,
    GraphSpec,
    GroupNormalizationSpec,
    InnerProductSpec,
    IotaSpec,
    LayerNormalizationSpec,
    LrnSpec,
    MatmulSpec,
    PadSpec,
    PoolingSpec,
    PreluSpec,
    ReductionSpec,
    ReorderSpec,
    ResamplingSpec,
    RnnSpec,
    ScatterSpec,
    ShuffleSpec,
    SoftmaxSpec,
    SplitSpec,
    SumSpec,
    TopKSpec,
)
SPECS = {kind: m for m in _MODELS for kind in get_args(m.model_fields["kind"].annotation)}
STEP_SPECS = SPECS | VIEW_SPECS | {"gradient": GradientSpec}


def parse_spec(document: object) -> Spec:
    if not isinstance(document, dict):
        raise InvalidArgument(
            f"a spec is a JSON object, found {brief(document)}; "
            'for example {"kind": "eltwise", "alg": "relu", "src": [2, 3]}'
        )
    if (kind := document.get("kind")) in list(VIEW_SPECS):
        message = f"{kind} is only a step of a graph; alone, use a reorder with strides or a view"
        raise InvalidArgument(message, field="kind")
    if kind == "gradient":
        message = 'gradient is only a step of a graph; alone, add "gradients" to a forward spec'
        raise InvalidArgument(message, field="kind")
    return validated(_model_of(kind, SPECS), document)


def parse_step(document: Mapping[str, object], sizes: Mapping[str, int]) -> Spec:
    """`sizes` has the graph's named dims."""
    return validated(_model_of(document.get("kind"), STEP_SPECS), document, sizes)


def _model_of(kind: object, models: Mapping[str, type[Spec]]) -> type[Spec]:
    if not isinstance(kind, str) or kind not in models:
        found = f"{brief(kind)} is not a kind of primitive" if kind else "the spec has no kind"
        raise InvalidArgument(f"{found}; {suggestion(kind, sorted(models))}", field="kind")
    return models[kind]
