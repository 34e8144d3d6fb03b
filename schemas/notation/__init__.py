"""oneDNN's own notations for a problem, read into specs: benchdnn arguments and verbose lines."""

from typing import Any

from primd.schemas.errors import InvalidArgument, Refusal, brief
from primd.schemas.notation import benchdnn, lines, verbose

_MAX_LENGTH = 1 << 17


def read_problem(document: dict[str, Any]) -> tuple[dict[str, Any], list[str], list[str]]:
    """The spec of {"problem": text}, the text's alternatives, and what was assumed."""
    text = document["problem"]
    for name in document.keys() - {"problem", "constants"}:
        message = f"{brief(name)} cannot stand beside a problem string; say it in the string"
        raise InvalidArgument(message, field=name)
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        message = f"problem is {brief(text)}; give benchdnn arguments or one verbose line, as text"
        raise InvalidArgument(message, field="problem")
    alternatives: list[str] = []
    try:
        if marker := lines.MARKER.search(text):
            spec, assumed = verbose.read(lines.only_entry(text))
            if prefix := lines.cleaned(text[: marker.start()]).replace("`", "").strip():
                assumed.append(f"{brief(prefix)} is no part of the line, and is ignored")
        else:
            spec, alternatives, assumed = benchdnn.read(text)
    except Refusal as refusal:
        raise type(refusal)(refusal.message, field="problem") from None
    return spec | {k: v for k, v in document.items() if k == "constants"}, alternatives, assumed
