"""The base of every model, the scalar types they share, and validation that raises refusals."""

import difflib
import math
import threading
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from primd.schemas.errors import InvalidArgument, brief

MAX_RANK = 12
F32_MAX = float(np.finfo(np.float32).max)
# pydantic lets go of the GIL while it first sets a part of itself up. A child that is forked just
# then would wait for that part for ever, so the engine has forks wait for this lock.
PYDANTIC_LOCK = threading.RLock()
# What other libraries call things, where the nearest spelling would point elsewhere.
_OTHER_NAMES = {
    "sigmoid": "logistic",
    "silu": "swish",
    "softplus": "soft_relu",
    "leaky_relu": "relu",
    "relu6": "clip",
    "clamp": "clip",
    "prod": "mul",
    "cumsum": "cumulative",
    "topk": "top_k",
    "range": "iota",
    "arange": "iota",
    "conv": "convolution",
    "linear": "inner_product",
    "gemm": "matmul",
    "sdpa": "attention",
    "lstm": "rnn",
    "gru": "rnn",
}


class FieldError(ValueError):
    """Raised by a validator that blames one field of its model."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


def suggestion(found: object, choices: Iterable[str]) -> str:
    choices, text = list(choices), str(found)[:60]
    listed = ", ".join(choices[:40])
    completions = [x for x in choices if text and x.startswith(f"{text.lower()}_")][:3]
    known = [x for x in [_OTHER_NAMES.get(text.lower())] if x in choices]
    close = known or completions or difflib.get_close_matches(text, choices, n=1)
    if not close:
        return f"use one of: {listed}"
    return f"did you mean {' or '.join(map(repr, close))}? (one of: {listed})"


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config.get("extra") == "forbid":
            for name in data:
                if name not in cls.model_fields:
                    hint = suggestion(name, cls.model_fields)
                    raise FieldError(f"{brief(name)} is not a field here; {hint}", name)
        return data

    def document(self) -> dict[str, Any]:
        """As JSON, without the fields that are at their default."""
        with PYDANTIC_LOCK:
            return self.model_dump(mode="json", exclude_defaults=True)


def nearest_f32(value: float) -> float:
    """The shortest decimal that names the f32 nearest to `value`."""
    if not math.isfinite(value) or abs(value) > F32_MAX * (1 + 2**-25):
        raise ValueError(f"{value} is not a finite f32; use a number within +-{F32_MAX:.7g}")
    return float(str(np.float32(value))) + 0.0  # adding zero turns -0.0 into 0.0


def one_of(choices: Iterable[str], prefix: str = "", **aliases: str) -> BeforeValidator:
    """Reads a name from `choices`, with or without oneDNN's `prefix`."""
    names = tuple(choices)

    def canonical(found: Any) -> str:
        if isinstance(found, str):
            name = aliases.get(found, found)
            for candidate in (name, name.removeprefix(prefix)):
                if candidate in names:
                    return candidate
        raise ValueError(f"{brief(found)} is not known; {suggestion(found, names)}")

    return BeforeValidator(canonical)


def _integral_float_as_int(found: Any) -> Any:
    """Many JSON writers cannot tell 2 from 2.0."""
    return int(found) if isinstance(found, float) and found.is_integer() else found


def integer_range(low: int, high: int) -> tuple[Any, ...]:
    """Annotations for an integer from `low` to `high`. Text and booleans are not integers."""
    return Field(strict=True, ge=low, le=high), BeforeValidator(_integral_float_as_int)


F32 = Annotated[float, Field(strict=True), AfterValidator(nearest_f32)]
Size = Annotated[int, *integer_range(0, 2**48)]
Positive = Annotated[int, *integer_range(1, 2**31)]
Axis = Annotated[int, *integer_range(-MAX_RANK, MAX_RANK - 1)]
Mask = Annotated[int, *integer_range(0, 2**MAX_RANK - 1)]
Sizes = Annotated[tuple[Size, ...], Field(min_length=1, max_length=MAX_RANK)]

M = TypeVar("M", bound=BaseModel)


def validated(model: type[M], data: object, context: object = None) -> M:
    try:
        with PYDANTIC_LOCK:
            return model.model_validate(data, context=context)
    except ValidationError as error:
        raise _refusal(error.errors(include_url=False)[0]) from None


def _refusal(error: ErrorDetails) -> InvalidArgument:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        path.append(cause.field)
    field = ".".join(path)
    if cause is not None:
        message = str(cause)
    elif error["type"] == "missing":
        message = "this field is required; add it"
    elif error["type"] in ("model_type", "dict_type"):
        message = f"found {brief(error['input'])}, but it should be a JSON object"
    else:
        wanted = error["msg"].replace("Tuple", "the list").replace("tuple", "list")
        wanted = wanted.replace("Input", "it").replace(" after validation", "")
        message = f"found {brief(error['input'])}, but {wanted}"
    return InvalidArgument(f"{field[:80]}: {message}" if field else message, field=field or None)
