"""The fields and parameters of a message. One that would be passed over is refused by name."""

from typing import Any, NamedTuple

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, Unsupported, brief


class Known(NamedTuple):
    fields: frozenset[str]
    parameters: dict[str, type]  # `object` for a hint, which cannot change a result


# KServe's client sends model_name, and MLServer's a content_type.
MESSAGE = Known(
    frozenset(
        ["inputs", "outputs", "parameters", "primitive", "id", "model_name", "model_version"]
    ),
    {"binary_data_output": bool, "priority": object, "timeout": object, "content_type": object},
)
INPUT = Known(
    frozenset(["name", "datatype", "shape", "data", "parameters"]),
    {"binary_data_size": int, "tensor_id": str, "content_type": object},
)
OUTPUT = Known(
    frozenset(["name", "parameters"]),
    {"binary_data": bool, "classification": int, "content_type": object},
)
_WANTED = {bool: "true or false", int: "a whole number", str: "a string"}
_SEQUENCE = ("sequence_id", "sequence_start", "sequence_end")


def checked_parameters(entry: dict[str, Any], known: Known, place: str = "") -> dict[str, Any]:
    """Checks the fields of `entry`, which is at `place`. A null is as good as left out."""
    if not known.fields.issuperset(entry):
        for name, value in entry.items():
            if name not in known.fields and value is not None:
                raise _unknown_field(name, known, place)
    parameters = entry.get("parameters") or {}
    if not isinstance(parameters, dict):
        raise InvalidArgument(
            f"parameters is {brief(parameters)}; give a JSON object",
            field=place.removesuffix(".") or "parameters",
        )
    for name, value in parameters.items():
        wanted = known.parameters.get(name)
        if type(value) is not wanted and wanted is not object and value is not None:
            _check_unusual(name, value, known, f"{place}parameters.{name}")
    return parameters


def _unknown_field(name: str, known: Known, place: str) -> InvalidArgument:
    if name in known.parameters:
        mend = 'put it in "parameters"'
    elif name in ("kind", "problem") and known is MESSAGE:
        mend = 'a spec goes in "primitive"'
    else:
        mend = suggestion(name, sorted(known.fields))
    return InvalidArgument(f"{brief(name)} is not a field here; {mend}", field=place + name)


def _check_unusual(name: str, value: object, known: Known, field: str) -> None:
    if wanted := known.parameters.get(name):
        if not (wanted is int and type(value) is float and value.is_integer()):  # 2.0 for 2
            raise InvalidArgument(f"{name} is {brief(value)}; give {_WANTED[wanted]}", field=field)
    elif name in _SEQUENCE:
        if value:  # 0, "" and false say that there is no sequence
            message = f"{name} is not supported, as no state is kept between calls; leave it out"
            raise Unsupported(message, field=field)
    elif name.startswith("shared_memory_"):
        message = f"{brief(name)} is not supported; pass tensors in the body, not in shared memory"
        raise Unsupported(message, field=field)
    else:
        message = f"{brief(name)} is not a parameter here; {suggestion(name, known.parameters)}"
        raise InvalidArgument(message, field=field)
