"""What a spec is told, and how it is shown, with no engine."""

import pytest

from primd.engine.catalog import describe, kind_of
from primd.engine.ir import verbose
from primd.schemas.errors import InvalidArgument


def assert_refused(spec, field, words=""):
    with pytest.raises(InvalidArgument) as refusal:
        describe(spec)
    assert refusal.value.field == field
    assert words in refusal.value.message


def verbose_body(problem):
    """Its verbose line, without the event and the time."""
    return verbose.body(problem, "jit", kind_of(problem).summarize(problem))
