"""Which parts of an expression are integer arithmetic, and which of those f32 cannot hold.

Such parts are computed in f64. It is exact up to 2**53, and only a product gets further, which
then saturates an integer dst anyway. A wide expression (`IN_S64`, `IN_F64`) uses s64 for them.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from primd.engine.cpu.injectors.formula_table import FORMULAS
from primd.engine.cpu.jit.values import Vec, at_least, at_most, clamp
from primd.engine.ir.expression import (
    INTEGER,
    KERNEL_INTEGER,
    KERNEL_RESULT,
    LOAD,
    PRECISION_MARKS,
    SCALAR,
    Expr,
    Term,
)
from primd.engine.layout.dtypes import DType
from primd.schemas.algorithms import BITWISE_ALGS, COMPARISONS, DIVISIONS

F32_EXACT = 2**24  # f32 holds every integer up to here
_BYTE_BOUND = 255
# The formulas that take integers to integers: a bound on the result, from bounds on the arguments.
_BOUNDS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("add", "sub"), lambda a, b: a + b),
    **dict.fromkeys(("min", "max"), max),
    **dict.fromkeys(COMPARISONS, lambda a, b: 1),
    **dict.fromkeys(("abs", "ceil", "floor", "neg", "relu", "round", "sign", "trunc"), abs),
    **dict.fromkeys(PRECISION_MARKS, abs),
    **dict.fromkeys(DIVISIONS, max),
    "mul": lambda a, b: a * b,
    "square": lambda x: x * x,
    "select": max,
    "clip": lambda x: math.inf,  # its limits are known only at run time
}
# Only so many leading arguments need be integers: a condition or a limit may be a float.
_VALUE_ARGUMENTS = {"select": 2, "clip": 1}
# The usual min and max pass NaN on by a trick on f32's bits. Integers have no NaN to pass on.
_F64_FORMULAS: dict[str, Callable[..., Vec]] = FORMULAS | {"min": at_most, "max": at_least}
_HUGE = 2.0**500  # past every dtype, yet its square is finite, so that 0 times it is 0


@dataclass(frozen=True, eq=False)
class TypedTerm:
    operation: str
    index: int = 0  # among the operands, or among the scalars
    arguments: tuple["TypedTerm", ...] = ()
    bound: float | None = None  # on the magnitude of an integer; None for a float
    fits_f32: bool = True  # whether f32 holds this term exactly, and all that it is made of

    def needs_f64(self, exact: bool) -> bool:
        """Whether this is integer arithmetic that f32 could round.

        A byte plus or minus an s32, such as a zero point, is off by only a rounding in f32. So that
        needs f64 only if the result must be `exact`.
        """
        if self.bound is None or self.fits_f32:
            return False
        is_offset = (
            self.operation in ("add", "sub")
            and not any(x.arguments for x in self.arguments)
            and any(x.bound == _BYTE_BOUND for x in self.arguments)
        )
        return exact or not is_offset

    def in_f64(self, *arguments: Vec) -> Vec:
        """The term's formula, of f64 arguments."""
        value = _F64_FORMULAS[self.operation](*arguments)
        return clamp(value, -_HUGE, _HUGE) if (self.bound or 0) > _HUGE else value


def typed(
    terms: Sequence[Term], dtypes: Sequence[DType], result_fits_f32: bool = False
) -> TypedTerm:
    """Bounds every term, and returns the last. `dtypes` are those of the tensors it loads."""
    nodes: list[TypedTerm] = []
    wide = is_wide(terms)
    operands, scalars = itertools.count(), itertools.count()
    for operation, arguments in terms:
        if operation == LOAD:
            index = next(operands)
            nodes.append(_leaf(operation, index, _bound_of(dtypes[index])))
        elif operation in (SCALAR, INTEGER):
            nodes.append(_leaf(operation, next(scalars), 2**31 if operation == INTEGER else None))
        elif operation == KERNEL_RESULT:
            nodes.append(TypedTerm(operation))
        elif operation == KERNEL_INTEGER:
            nodes.append(_leaf(operation, 0, F32_EXACT if result_fits_f32 else 2**63))
        elif operation == "clip" and wide:  # whose limits s64 may not hold
            nodes.append(TypedTerm(operation, 0, tuple(nodes[at] for at in arguments)))
        else:
            nodes.append(_applied(operation, tuple(nodes[at] for at in arguments)))
    return nodes[-1]


def is_wide(terms: Sequence[Term]) -> bool:
    return any(term.operation in PRECISION_MARKS for term in terms)


def integer_bound(expr: Expr) -> float | None:
    """The largest magnitude that `expr` can have, if it is an integer."""
    return typed(expr.terms, [tensor.md.dtype for tensor in expr.tensors]).bound


def _bound_of(dtype: DType) -> float | None:
    if not dtype.is_integer:
        return None
    return _BYTE_BOUND if dtype.size == 1 else 2.0 ** (8 * dtype.size - 1)


def _leaf(operation: str, index: int, bound: float | None) -> TypedTerm:
    return TypedTerm(operation, index, (), bound, bound is None or bound <= F32_EXACT)


def _applied(operation: str, arguments: tuple[TypedTerm, ...]) -> TypedTerm:
    values = arguments[: _VALUE_ARGUMENTS.get(operation)]
    if operation in BITWISE_ALGS:
        return TypedTerm(operation, 0, arguments, 2.0**63, fits_f32=False)
    if operation not in _BOUNDS or any(x.bound is None for x in values):
        return TypedTerm(operation, 0, arguments)
    bound = float(_BOUNDS[operation](*(x.bound for x in values)))  # an int would grow without end
    can_round = operation in ("add", "sub", "mul", "square") and bound > F32_EXACT
    return TypedTerm(
        operation, 0, arguments, bound, not can_round and all(x.fits_f32 for x in values)
    )
