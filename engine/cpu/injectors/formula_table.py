"""Every formula that an expression can name, and what it costs."""

from functools import cache

from primd.engine.cpu.injectors import binary, derivatives, eltwise
from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.isa import ISAS
from primd.engine.cpu.jit.values import F32
from primd.engine.ir.expression import LOAD, Term

FORMULAS = eltwise.FORMULAS | binary.FORMULAS | derivatives.FORMULAS


def cost(terms: tuple[Term, ...]) -> int:
    """About how many instructions it takes to compute one vector of an expression."""
    return sum([_cost(term.operation, len(term.arguments)) for term in terms])


@cache
def _cost(operation: str, arity: int) -> int:
    if not arity:
        return int(operation == LOAD)
    if operation not in FORMULAS:  # of bits, or a mark of precision
        return 1
    probe = Function(ISAS[0], [F32.times(4)] * arity)
    FORMULAS[operation](*probe.arguments)
    return len(probe)
