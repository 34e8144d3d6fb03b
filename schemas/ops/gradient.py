from typing import Literal

from primd.schemas.descriptor import Md
from primd.schemas.ops.base import SpecWithoutAttributes


class GradientSpec(SpecWithoutAttributes):
    """A step of a graph: the gradient of `output` for each of the earlier values `src.<i>`."""

    kind: Literal["gradient"]
    output: Md | None = None
    diff_output: Md | None = None
    srcs: tuple[Md, ...] = ()
