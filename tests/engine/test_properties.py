"""Random specs of every kind, against the reference."""

import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from primd.engine.catalog import describe
from primd.engine.ops import KINDS
from tests.harness import check
from tests.specs import SPECS


def test_every_kind_has_a_strategy():
    assert SPECS.keys() == KINDS.keys()


@pytest.mark.parametrize("kind", SPECS)
@given(data=st.data())
def test_agrees_with_the_reference(every_isa, kind, data):
    spec = data.draw(SPECS[kind])
    problem = describe(spec)
    assert describe(problem.document).id == problem.id
    bound = ["weights"] if "weights" in problem.inputs and data.draw(st.booleans()) else []
    for engine in every_isa:
        note(engine.machine.isa.name)
        check(engine, spec, bound=bound)
