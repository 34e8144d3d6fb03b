"""The fields that every kind of primitive has."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from primd.schemas.base import FieldError, Model, Positive, integer_range
from primd.schemas.descriptor import Md
from primd.schemas.post_ops import MAX_POST_OPS, PostOp
from primd.schemas.quantization import MaskOrQuantization

Name = Annotated[str, Field(min_length=1, max_length=256)]
_ByArgument = Annotated[
    dict[str, MaskOrQuantization], Field(description="Argument -> mask over its dims.")
]

ATTRIBUTES = ("post_ops", "scales", "zero_points")
_VIEWS = ("broadcast", "reshape", "slice", "transpose")
_WIDE_KINDS = (
    "binary", "concat", "cumulative", "eltwise", "gather", "gather_elements", "gradient", "graph",
    "iota", "pad", "prelu", "reorder", "scatter", "shuffle", "split", "sum", "top_k", *_VIEWS,
)  # fmt: skip
_F64_KINDS = (
    "convolution", "deconvolution", "inner_product", "matmul", "pooling", "softmax",
    "batch_normalization", "group_normalization", "layer_normalization",
)  # fmt: skip


class Spec(Model):
    kind: str
    post_ops: Annotated[tuple[PostOp, ...], Field(max_length=MAX_POST_OPS)] = ()
    scales: _ByArgument = Field(default={})
    zero_points: _ByArgument = Field(default={})
    constants: dict[str, str] = Field(default={}, description="Argument -> id of a stored tensor.")
    gradients: tuple[Name, ...] = Field(
        default=(), description="Makes this the backward pass, which returns diff_<input> for each."
    )

    @property
    def takes_wide_dtypes(self) -> bool:
        """Whether it computes on f64, s64 and bool."""
        return self.kind in _WIDE_KINDS

    @property
    def follows_f64_src(self) -> bool:
        """Whether it computes in f64 if its src is f64, although it takes no other wide dtype."""
        return self.kind in _F64_KINDS

    @property
    def takes_narrow_dtypes(self) -> bool:
        """Whether its src, weights and dst may be 4-bit or e8m0."""
        return self.kind in ("inner_product", "matmul", "reorder", *_VIEWS)


class SpecWithoutAttributes(Spec):
    @model_validator(mode="after")
    def _has_no_attributes(self) -> Self:
        for name in ATTRIBUTES:
            if getattr(self, name):
                raise FieldError(f"a {self.kind} has no {name}; add a step for them", name)
        return self


class UnarySpec(Spec):
    src: Md | None = None
    dst: Md | None = None


def _listed(found: Any) -> Any:
    return found if isinstance(found, list | tuple) else [found]


def _not_zero_based(dilations: tuple[int, ...]) -> tuple[int, ...]:
    if 0 in dilations:
        raise ValueError(
            "found 0, but dilations count from 1 here, as in PyTorch; add 1 to oneDNN's"
        )
    return dilations


_ONE_OR_EACH = BeforeValidator(_listed, json_schema_input_type=int | list[int])
_UP_TO_3D = Field(min_length=1, max_length=3)
Steps = Annotated[tuple[Positive, ...], _UP_TO_3D, _ONE_OR_EACH]
Margins = Annotated[tuple[Annotated[int, *integer_range(0, 2**31)], ...], _UP_TO_3D, _ONE_OR_EACH]
SignedMargins = Annotated[
    tuple[Annotated[int, *integer_range(-(2**31), 2**31)], ...], _UP_TO_3D, _ONE_OR_EACH
]


class WindowSpec(UnarySpec):
    strides: Steps = (1,)
    padding_l: Margins = (0,)
    padding_r: SignedMargins | None = None
    dilations: Annotated[Margins, AfterValidator(_not_zero_based)] = (1,)
