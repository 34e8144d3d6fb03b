"""A brief, seeded run of the fuzzer."""

import random

import pytest

from tests import fuzz


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_any_input_gives_a_result_or_a_refusal(target):
    rng = random.Random(target)
    outcomes = {fuzz.fuzz(target, rng) for _ in range(600)}
    assert "read" in outcomes and (target == "log" or "refused" in outcomes)


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_long_runs_take_linear_time(target):
    rng = random.Random(target)
    outcomes = {fuzz.fuzz(target, rng, unit) for unit in fuzz.UNITS}  # each asserts its own time
    assert ("read" if target == "log" else "refused") in outcomes


_LINE = b"onednn_verbose,exec,cpu,eltwise,jit,undef,data:f32::blocked:a::f0%b,,alg:eltwise_relu,8,1"


@pytest.mark.parametrize(
    ("target", "template", "unit", "expected"),
    [
        ("problem", b"--matmul%b2x3:3x4", b" ", "read"),
        ("problem", b"--conv ic%b.", b"1", "refused"),
        ("problem", _LINE, b" ", "read"),
        ("problem", _LINE, b"a", "read"),
        ("log", _LINE, b"a_", "read"),
        ("log", b"%b", b"\r", "read"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_runs_where_a_pattern_could_backtrack(target, template, unit, expected):
    assert fuzz.outcome(target, template % (unit * (fuzz.RUN_BYTES // len(unit)))) == expected
