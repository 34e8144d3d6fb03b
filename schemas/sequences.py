"""A call's place in a sequence, as its message's parameters give it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from primd.schemas.errors import InvalidArgument, brief

_MAX_ID_LENGTH = 256


class SequenceCall(NamedTuple):
    id: str  # 7 and "7" are one sequence
    start: bool = False
    end: bool = False
    step: int | None = None  # counts the calls, so that a repeated one is known

    def parameters(self) -> dict[str, Any]:
        return {f"sequence_{name}": x for name, x in self._asdict().items() if x is not None}


def sequence_call(parameters: Mapping[str, Any]) -> SequenceCall | None:
    """The flags and the step have been checked. As in Triton, an id of 0 or "" is none."""
    id, start, end, step = (parameters.get(f"sequence_{name}") for name in SequenceCall._fields)
    if id in (None, 0, "") and not (start or end or step is not None):
        return None
    if step is not None and (step < 0 or (start and step)):
        message = f"sequence_step is {brief(step)}; count the calls from 0, at sequence_start"
        raise InvalidArgument(message, field="parameters.sequence_step")
    return SequenceCall(checked_id(id), bool(start), bool(end), None if step is None else int(step))


def checked_id(id: object) -> str:
    id = int(id) if isinstance(id, float) and id.is_integer() else id
    is_text = isinstance(id, str) and 0 < len(id) <= _MAX_ID_LENGTH and id.isprintable()
    if not (is_text or (type(id) is int and 0 < id < 2**64)):
        raise InvalidArgument(
            f"sequence_id is {brief(id)}; give a whole number from 1, or a string of 1 to "
            f"{_MAX_ID_LENGTH} printable characters",
            field="parameters.sequence_id",
        )
    return str(id)
