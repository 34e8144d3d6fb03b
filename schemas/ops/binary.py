from typing import Literal, Self

from pydantic import model_validator

from primd.schemas.algorithms import BinaryAlg
from primd.schemas.base import FieldError
from primd.schemas.descriptor import Md
from primd.schemas.ops.base import Spec


class BinarySpec(Spec):
    """A function of two tensors that broadcast together; `select` also has a condition."""

    kind: Literal["binary"]
    alg: BinaryAlg
    src0: Md | None = None
    src1: Md | None = None
    src2: Md | None = None
    dst: Md | None = None

    @model_validator(mode="after")
    def _condition_is_for_select(self) -> Self:
        if self.src2 is not None and self.alg != "select":
            raise FieldError(f"only select takes a condition, not {self.alg}; remove it", "src2")
        return self
