"""A plan stays small however large its problem, or the problem is refused."""

from dataclasses import replace

import numpy as np
import pytest

from primd.engine.cancellation import Cancellation
from primd.engine.catalog import KINDS
from primd.engine.limits import Limits
from primd.engine.ops.kind import Declined
from primd.schemas.errors import OverLimit, Unsupported
from tests.costly import blocked
from tests.harness import check, create, new_engine


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "concat", "axis": 0, "srcs": [blocked(12)] * 1000},
        {"kind": "convolution", "src": [1, 1, 2 * 10**7], "weights": [1, 1, 10**7], "dilations": 2},
        {"kind": "convolution", "src": [1, 1, 2 * 10**8], "weights": [1, 1, 10**8], "dilations": 2},
    ],
    ids=["concat", "1e7 taps", "1e8 taps"],
)
def test_a_plan_past_its_budget_is_refused_before_it_is_made(engine, spec):
    with pytest.raises(OverLimit, match=r"PRIMD_MAX_(PLAN|SCRATCH)_BYTES"):
        Cancellation(allowance=0.1).run(lambda: create(engine, spec))


def test_a_cached_step_counts_against_the_budget_too():
    steps = [{"kind": "reorder", "args": {"src": "x", "dst": f"y{i}"}} for i in range(9)]
    graph = {"kind": "graph", "inputs": {"x": blocked(3)}, "steps": steps}
    engine = new_engine(limits=Limits(max_plan_bytes=64 * 4096))
    create(engine, {**graph, "outputs": [f"y{i}" for i in range(8)]})
    with pytest.raises(OverLimit, match="its steps"):
        create(engine, {**graph, "outputs": [f"y{i}" for i in range(9)]})


@pytest.mark.parametrize("alg", ["nearest", "linear"])
def test_a_long_resampling_holds_no_table(each_isa, alg, monkeypatch):
    spec = {"kind": "resampling", "alg": alg, "src": [1, 1, 99_991]}
    longest = create(each_isa, {**spec, "dst": [1, 1, 2**26]})
    assert not longest.packed and longest.program.scratch_bytes < 2 << 20
    add = {"kind": "binary", "alg": "add", "mask": 4}
    monkeypatch.setattr("primd.engine.ops.resampling._MAX_KEPT_OUTPUTS", 2**16)
    for outputs in (2**16, 2**16 + 1, 140_003):
        check(each_isa, {**spec, "dst": [1, 1, outputs], "post_ops": [add]})


@pytest.mark.parametrize(
    ("spec", "dst"),
    [
        ({"src": [1, 1, 2, 2, 2], "kernel": 2**31, "padding_l": 2**31 - 2, "padding_r": 0}, 7),
        ({"src": {"dims": [1, 1, 4], "strides": [1, 1, 2**40]}, "kernel": 1, "strides": 2**31}, 0),
    ],
)
def test_numbers_past_64_bits_in_a_launch(engine, spec, dst):
    primitive = create(engine, {"kind": "pooling", "alg": "max", **spec})
    # Directly, since the second's buffer would be terabytes, of which it reads one element.
    primitive.program.run([np.arange(8, dtype="f4"), found := np.empty(1, "f4")])
    assert found == dst


def test_a_problem_that_every_implementation_declines_is_refused(monkeypatch):
    def decline(_):
        raise Declined("not today")

    monkeypatch.setitem(
        KINDS, "reorder", replace(KINDS["reorder"], implementations={"jit": decline})
    )
    with pytest.raises(Unsupported, match="not today"):
        create(new_engine(), {"kind": "reorder", "src": [4]})
