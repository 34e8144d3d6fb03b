from typing import Annotated, Literal, Self

from pydantic import model_validator

from primd.schemas.base import Axis, FieldError, Positive, Size, integer_range
from primd.schemas.descriptor import Md
from primd.schemas.ops.base import Spec


class SplitSpec(Spec):
    """A tensor cut along an axis: by `sizes`, at `indices`, or into equal `sections`."""

    kind: Literal["split"]
    src: Md | None = None
    dsts: tuple[Md, ...] = ()
    axis: Axis
    sizes: tuple[Size, ...] | None = None
    indices: tuple[Annotated[int, *integer_range(-(2**63), 2**63)], ...] | None = None
    sections: Positive | None = None

    @model_validator(mode="after")
    def _one_way_to_cut(self) -> Self:
        given = [n for n in ("sizes", "indices", "sections") if getattr(self, n) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            message = f"a split takes one of sizes, indices and sections, found {found}"
            raise FieldError(message, given[-1] if given else "sizes")
        return self
