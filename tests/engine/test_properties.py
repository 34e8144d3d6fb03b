"""Random specs of every kind, against the reference."""

import pytest
from hypothesis import assume, given, note, settings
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
    best, *others = every_isa
    for engine in (best, data.draw(st.sampled_from(others))):
        note(engine.machine.isa.name)
        check(engine, spec, bound=bound)


WIDE_KINDS = [
    *("binary", "concat", "cumulative", "eltwise", "gather", "gather_elements", "iota", "pad"),
    *("prelu", "reduction", "reorder", "scatter", "shuffle", "split", "sum", "top_k"),
]


F64_KINDS = [
    kind
    for kind in SPECS
    if kind not in WIDE_KINDS and kind not in ("attention", "lrn", "resampling", "rnn")
]


@pytest.mark.system
@pytest.mark.parametrize("kind", F64_KINDS)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data())
def test_an_f64_src_is_computed_in_f64(every_isa, kind, data):
    spec = data.draw(SPECS[kind])
    for name in ("src", "dst"):
        spec[name]["dtype"] = "f64"
    for op in spec["post_ops"]:
        op |= {"dtype": None} if op["kind"] == "sum" else {}
    check(data.draw(st.sampled_from(every_isa)), spec)


def widened(node, draw):
    """With f64, s64 or bool in the place of some descriptors' dtypes."""
    if isinstance(node, list):
        return [widened(item, draw) for item in node]
    if not isinstance(node, dict):
        return node
    if "dims" in node:
        return node | draw(
            st.sampled_from([{"dtype": "f64"}, {"dtype": "s64"}, {"dtype": "bool"}, {}])
        )
    return {key: x if key.endswith("indices") else widened(x, draw) for key, x in node.items()}


@pytest.mark.parametrize("kind", WIDE_KINDS)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_wide_dtypes_agree_with_the_reference(every_isa, kind, data):
    spec = widened(data.draw(SPECS[kind]), data.draw)
    assume(not spec.get("alg", "").startswith("norm"))
    for op in spec.get("post_ops", ()):
        if op["kind"] == "sum":
            op.pop("dtype", None)
    check(data.draw(st.sampled_from(every_isa)), spec)
