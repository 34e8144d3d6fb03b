"""The spec that stands for a stored model."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from primd.schemas.base import Model, Size


def _as_text(found: Any) -> Any:
    return str(found) if type(found) is int else found


class ModelReference(Model):
    """A stored model, where a spec would go."""

    model: str
    version: Annotated[str, BeforeValidator(_as_text, json_schema_input_type=int | str)] | None = (
        Field(None, description="Default: the latest.")
    )
    dims: dict[str, Size] = Field(default={}, description="Sizes for its free dims.")
