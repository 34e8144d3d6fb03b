"""A brief, seeded run of the fuzzer."""

import random

import pytest

from tests import fuzz


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_any_input_gives_a_result_or_a_refusal(target):
    rng = random.Random(target)
    outcomes = {fuzz.fuzz(target, rng) for _ in range(600)}
    assert "read" in outcomes and (target == "log" or "refused" in outcomes)
