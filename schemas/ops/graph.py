from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from primd.schemas.base import Size
from primd.schemas.descriptor import InputMd
from primd.schemas.ops.base import Name, Spec


class GraphSpec(Spec):
    """Several primitives in one call. A step is a spec whose `args` name values."""

    kind: Literal["graph"]
    inputs: dict[Name, InputMd] = Field(default={})
    dims: dict[Name, Size] = Field(default={}, description="Sizes for named dims, which fix them.")
    steps: Annotated[tuple[dict[str, Any], ...], Field(min_length=1)]
    outputs: Annotated[tuple[Name, ...], Field(min_length=1)]
    state: dict[Name, Name] = Field(
        default={}, description="Input -> the value that it holds after each call of a sequence."
    )
    fuse: StrictBool = True
