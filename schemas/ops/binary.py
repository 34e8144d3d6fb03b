from typing import Literal, Self

from pydantic import model_validator

from primd.schemas.algorithms import BinaryAlg, check_condition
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
        check_condition(self.alg, self.src2)
        return self
