"""Random problems through both primd and real oneDNN.

oneDNN's functions are less exact than the contract asks, and unusual layouts can crash it, so this
keeps to what it supports well. The reference covers the rest.
"""

import os

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from benchmarks import onednn
from primd.engine.catalog import describe
from primd.engine.reference.layouts import logical
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.algorithms import BINARY_ALGS, ELTWISE_ALGS
from tests.harness import create
from tests.specs import SPECS
from tests.strategies import ONEDNN_BINARY, ONEDNN_ELTWISE

pytestmark = pytest.mark.skipif(
    not (onednn.LIBRARY.exists() or os.environ.get("REQUIRE_PEERS")), reason=onednn.ABSENT
)
SMOOTH = [{"kind": "eltwise", "alg": alg} for alg in ("relu", "tanh", "gelu_erf", "swish", "abs")]
NOT_IN_ONEDNN = {"cumulative", "gather", "gather_elements", "iota", "pad", "scatter", "top_k"}
NOT_IN_ONEDNN |= {"attention"}  # on a CPU
OUR_OWN_ALGS = {*ELTWISE_ALGS, *BINARY_ALGS, "argmax", "argmin"} - {*ONEDNN_ELTWISE, *ONEDNN_BINARY}
ROW_MAJOR_ONLY = ("group_normalization", "layer_normalization", "lrn", "matmul")
WITHOUT_POST_OPS = ("concat", "eltwise", "lrn", "prelu", "reorder", "shuffle", "split", "sum")


def simplified(problem, post_op, layout):
    """The same shapes and options, in f32 and one usual layout. Only a reorder keeps its own."""

    def plain(md):
        tag = md.get("tag", "abx") if problem.spec.kind == "reorder" else layout
        return {"dims": md.get("view", md)["dims"], "tag": tag}

    left_out = ("scales", "zero_points", "scale_shift_dtype")
    spec = {k: v for k, v in problem.document.items() if k not in left_out}
    for name, value in spec.items():
        if isinstance(value, dict):
            spec[name] = plain(value)
        elif name in ("srcs", "dsts"):
            spec[name] = list(map(plain, value))
    if "convolution" in spec["kind"]:
        spec["weights"]["tag"] = "abx"
    if spec["kind"] in ("eltwise", "prelu", "shuffle", "lrn", "batch_normalization"):
        spec["dst"] = spec["src"]
    fuses = spec["kind"] not in (*WITHOUT_POST_OPS, "batch_normalization")
    return {**spec, "post_ops": [post_op] * fuses}


@pytest.mark.parametrize("kind", sorted(SPECS.keys() - NOT_IN_ONEDNN))
@settings(phases=[Phase.generate])
@given(data=st.data())
def test_agrees_with_onednn(engine, kind, data):
    post_op = data.draw(st.sampled_from([*SMOOTH, {"kind": "binary", "alg": "mul", "mask": 0}]))
    layout = "abx" if kind in ROW_MAJOR_ONLY else data.draw(st.sampled_from(["abx", "axb"]))
    spec = simplified(describe(data.draw(SPECS[kind])), post_op, layout)
    problem = describe(spec)
    assume(spec.get("alg") not in OUR_OWN_ALGS)
    assume(all(md.count for md in (*problem.inputs.values(), *problem.outputs.values())))
    # On two dims, oneDNN 3.13's group normalization writes past the end of dst.
    assume(kind != "group_normalization" or problem["src"].rank > 2)
    # On AVX-512, its 1x1 deconvolution disagrees with NumPy, and with its own AVX2 kernel.
    assume(kind != "deconvolution" or max(problem["weights"].dims[2 - problem["src"].rank :]) > 1)
    inputs = sample_inputs(problem)
    try:
        peer = (onednn.OneDnnSplit if kind == "split" else onednn.OneDnn)(problem, inputs)
    except onednn.Refused:
        assume(False)
    peer.run()
    for name, ours in create(engine, spec).execute(inputs).outputs.items():
        pair = (logical(problem[name], output) for output in (ours, peer.outputs[name]))
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4, err_msg=str(spec))
