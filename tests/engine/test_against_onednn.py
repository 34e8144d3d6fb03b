"""Random problems through both primd and real oneDNN.

oneDNN's functions are less exact than the contract asks, and it mishandles some layouts, so this
keeps to what it supports well. The reference covers the rest.
"""

import os

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmarks import onednn
from engine.engine import describe
from engine.reference.layouts import logical
from engine.samples import sample_inputs
from tests.harness import create
from tests.specs import SPECS

pytestmark = pytest.mark.skipif(
    not (onednn.LIBRARY.exists() or os.environ.get("REQUIRE_PEERS")), reason=onednn.ABSENT
)
SMOOTH = [{"kind": "eltwise", "alg": alg} for alg in ("relu", "tanh", "gelu_erf", "swish", "abs")]
WITHOUT_POST_OPS = ("concat", "eltwise", "lrn", "prelu", "reorder", "shuffle", "split", "sum")


def simplified(problem, post_op, keep_blocks):
    """The same shapes and options, in f32, under tags that oneDNN knows."""

    def plain(md):
        dims = md.get("view", md)["dims"]
        tag = md.get("tag", "abx")
        return {"dims": dims, "tag": tag if tag.isalpha() or keep_blocks else "abx"}

    spec = {k: v for k, v in problem.document.items() if k not in ("scales", "zero_points")}
    for name, value in spec.items():
        if isinstance(value, dict):
            spec[name] = plain(value)
        elif name in ("srcs", "dsts"):
            spec[name] = list(map(plain, value))
    if spec["kind"] in ("eltwise", "prelu", "shuffle", "lrn", "batch_normalization"):
        spec["dst"] = spec["src"]
    fuses = spec["kind"] not in (*WITHOUT_POST_OPS, "batch_normalization")
    return {**spec, "post_ops": [post_op] * fuses}


@pytest.mark.parametrize("kind", sorted(SPECS.keys() - {"gather"}))
@given(data=st.data())
def test_agrees_with_onednn(engine, kind, data):
    post_op = data.draw(st.sampled_from([*SMOOTH, {"kind": "binary", "alg": "mul", "mask": 0}]))
    spec = simplified(describe(data.draw(SPECS[kind])), post_op, keep_blocks=kind == "reorder")
    problem = describe(spec)
    assume(all(md.count for md in (*problem.inputs.values(), *problem.outputs.values())))
    inputs = sample_inputs(problem)
    try:
        peer = (onednn.OneDnnSplit if kind == "split" else onednn.OneDnn)(problem, inputs)
    except onednn.Refused:
        assume(False)
    peer.run()
    for name, ours in create(engine, spec).execute(inputs).outputs.items():
        pair = (logical(problem[name], output) for output in (ours, peer.outputs[name]))
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4, err_msg=str(spec))
