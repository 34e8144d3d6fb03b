"""The spec that stands for a stored model, and the bound on its batches."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from primd.schemas.base import Model, Size

MAX_BATCH = 4096  # rows


def _as_text(found: Any) -> Any:
    return str(found) if type(found) is int else found


class ModelReference(Model):
    """A stored model, where a spec would go."""

    model: str
    version: Annotated[str, BeforeValidator(_as_text, json_schema_input_type=int | str)] | None = (
        Field(None, description="Default: the latest.")
    )
    dims: dict[str, Size] = Field(default={}, description="Sizes for its free dims.")
