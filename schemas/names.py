"""Ids, and the names of models."""

import re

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
