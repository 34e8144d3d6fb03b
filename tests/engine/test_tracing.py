"""A trace answers for other sizes only where the same code would have done the same."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from primd.engine.ir.tracing import Trace

_OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max),
    lambda a, b: a if a == b else abs(a - b),
    lambda a, b: len(range(min(a, 50))) + b,
]
_SIZES = st.tuples(*[st.integers(0, 12)] * 3)
_PLACES = st.integers(0, 99)
_PROGRAMS = st.lists(st.tuples(st.sampled_from(_OPERATIONS), _PLACES, _PLACES), max_size=6)


def results(program, sizes):
    values = [*sizes, 1, 2, -3, 8]
    for operation, left, right in program:
        try:
            values.append(operation(values[left % len(values)], values[right % len(values)]))
        except ZeroDivisionError:
            values.append(-1)
    return values


@settings(max_examples=settings().max_examples * 10)
@given(_PROGRAMS, _SIZES, st.lists(_SIZES, max_size=5))
def test_where_a_trace_holds_its_formulas_are_right(program, first, others):
    trace = Trace(first, ["a", "b", "a"])
    traced = results(program, trace.sizes)
    assert trace.at(first)
    for sizes in (first, *others, tuple(n + 1 for n in first), tuple(2 * n for n in first)):
        if sizing := trace.at(sizes):
            assert list(map(sizing, traced)) == results(program, sizes)


def test_a_branch_narrows_a_trace():
    trace = Trace([16], ["length"])
    width = trace.sizes[0] * 4
    assert width > 0 and width // 4 == trace.sizes[0] and trace.is_general
    assert width > 10 and not trace.is_general
    assert trace.at([50])(width) == 200 and trace.at([2]) is None
