from typing import Annotated, Literal

from pydantic import Field, StrictBool

from primd.schemas.base import F32, Positive
from primd.schemas.descriptor import DTypeName
from primd.schemas.ops.base import UnarySpec


class NormalizationSpec(UnarySpec):
    epsilon: Annotated[F32, Field(ge=0)] = 1e-5
    use_global_stats: StrictBool = False
    use_scale: StrictBool = False
    use_shift: StrictBool = False
    scale_shift_dtype: DTypeName = "f32"


class BatchNormalizationSpec(NormalizationSpec):
    """Normalizes each channel, over the batch and the spatial dims."""

    kind: Literal["batch_normalization"]


class LayerNormalizationSpec(NormalizationSpec):
    """Normalizes along the last axis."""

    kind: Literal["layer_normalization"]
    rms: StrictBool = False


class GroupNormalizationSpec(NormalizationSpec):
    """Normalizes each group of channels of each sample."""

    kind: Literal["group_normalization"]
    groups: Positive
