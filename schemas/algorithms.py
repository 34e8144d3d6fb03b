"""The eltwise and binary algorithms, shared by those primitives and by post-ops."""

from typing import Annotated, Literal, Self, get_args

from pydantic import model_validator

from primd.schemas.base import F32, FieldError, Model, nearest_f32, one_of

EltwiseName = Literal[
    "abs", "clip", "clip_v2", "elu", "exp", "gelu_erf", "gelu_tanh", "hardsigmoid", "hardswish",
    "linear", "log", "logistic", "mish", "pow", "relu", "round", "soft_relu", "sqrt", "square",
    "swish", "tanh",
    # oneDNN has none of these.
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf", "expm1",
    "floor", "log1p", "neg", "reciprocal", "sign", "sin", "sinh", "tan", "trunc",
]  # fmt: skip
BinaryName = Literal[
    "add", "sub", "mul", "div", "min", "max", "ge", "gt", "le", "lt", "eq", "ne", "select",
    # oneDNN has none of these.
    "power", "quotient", "mod", "fmod",
    "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right",
]  # fmt: skip
COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")
BITWISE_ALGS = ("bit_and", "bit_or", "bit_xor", "shift_left", "shift_right")  # of s64 values
DIVISIONS = ("quotient", "mod", "fmod")
ELTWISE_ALGS: tuple[str, ...] = get_args(EltwiseName)
BINARY_ALGS: tuple[str, ...] = get_args(BinaryName)
EltwiseAlg = Annotated[EltwiseName, one_of(ELTWISE_ALGS, "eltwise_")]
BinaryAlg = Annotated[BinaryName, one_of(BINARY_ALGS, "binary_")]

# The parameters that each algorithm reads, with their defaults; None marks a required one.
PARAMETERS: dict[str, dict[str, float | None]] = {
    "clip": {"alpha": None, "beta": None},
    "clip_v2": {"alpha": None, "beta": None},
    "elu": {"alpha": 1.0},
    "hardsigmoid": {"alpha": nearest_f32(1 / 6), "beta": 0.5},
    "hardswish": {"alpha": nearest_f32(1 / 6), "beta": 0.5},
    "linear": {"alpha": 1.0, "beta": 0.0},
    "pow": {"alpha": 1.0, "beta": None},
    "relu": {"alpha": 0.0},
    "soft_relu": {"alpha": 1.0},
    "swish": {"alpha": 1.0},
}


def check_condition(alg: str, src2: object) -> None:
    if src2 is not None and alg != "select":
        raise FieldError(f"only select takes a condition, not {alg}; remove it", "src2")


class EltwiseFunction(Model):
    alg: EltwiseAlg
    alpha: F32 | None = None
    beta: F32 | None = None

    @model_validator(mode="after")
    def _usable_parameters(self) -> Self:
        for name, default in PARAMETERS.get(self.alg, {}).items():
            if default is None and getattr(self, name) is None:
                raise FieldError(f"{self.alg} has no default for {name}; give one", name)
        alpha, beta = self.parameters
        if self.alg in ("clip", "clip_v2") and alpha > beta:
            message = f"{self.alg} needs alpha <= beta, found {alpha} > {beta}; swap them"
            raise FieldError(message, "alpha")
        if self.alg == "soft_relu" and alpha == 0:
            raise FieldError("soft_relu divides by alpha, found 0; use another value", "alpha")
        return self

    @property
    def parameters(self) -> tuple[float, float]:
        """(alpha, beta) with defaults filled in; one that the algorithm ignores is 0."""
        defaults = PARAMETERS.get(self.alg, {})

        def value(name: str, given: float | None) -> float:
            return given if given is not None and name in defaults else defaults.get(name) or 0.0

        return value("alpha", self.alpha), value("beta", self.beta)

    def canonical(self) -> Self:
        """The same function, without parameters that are ignored or at their default."""
        defaults = PARAMETERS.get(self.alg, {})
        kept = {
            name: value if value != defaults.get(name, 0.0) else None
            for name, value in zip(("alpha", "beta"), self.parameters, strict=True)
        }
        return self.model_copy(update=kept)
