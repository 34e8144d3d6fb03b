"""The fields that every kind of primitive has."""

from typing import Annotated

from pydantic import Field

from schemas.base import Mask, Model
from schemas.descriptor import Md
from schemas.post_ops import MAX_POST_OPS, PostOp


class Spec(Model):
    kind: str
    post_ops: Annotated[tuple[PostOp, ...], Field(max_length=MAX_POST_OPS)] = ()
    scales: dict[str, Mask] = Field(default={}, description="Argument -> mask over its dims.")
    zero_points: dict[str, Mask] = Field(default={}, description="Argument -> mask over its dims.")
    constants: dict[str, str] = Field(default={}, description="Argument -> id of a stored tensor.")


class UnarySpec(Spec):
    src: Md | None = None
    dst: Md | None = None
