from typing import Literal

from primd.schemas.base import Positive
from primd.schemas.descriptor import Md
from primd.schemas.ops.base import WindowSpec


class ConvolutionSpec(WindowSpec):
    """A convolution in 1 to 3 spatial dims, or its transpose."""

    kind: Literal["convolution", "deconvolution"]
    weights: Md | None = None
    bias: Md | None = None
    groups: Positive = 1
    alg: Literal["direct", "winograd", "auto"] = "direct"
