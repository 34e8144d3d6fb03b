"""The names of models, and the spec that stands for one."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from primd.schemas.base import Model, Size
from primd.schemas.errors import InvalidArgument, brief

ID = re.compile(r"[0-9a-f]{32}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and not ID.fullmatch(text)


def check_name(text: str) -> None:
    if not is_name(text):
        raise InvalidArgument(
            f"{brief(text)} cannot name a model; use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or a digit, and not 32 hex digits",
            field="name",
        )


def name_from(stem: str) -> str:
    """The nearest name to that of a file."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "_", stem).lstrip("._-")[:100]
    return name if is_name(name) else f"model{name}"


def _as_text(found: Any) -> Any:
    return str(found) if type(found) is int else found


class ModelReference(Model):
    """A stored model, where a spec would go."""

    model: str
    version: Annotated[str, BeforeValidator(_as_text, json_schema_input_type=int | str)] | None = (
        Field(None, description="Default: the latest.")
    )
    dims: dict[str, Size] = Field(default={}, description="Sizes for its free dims.")
