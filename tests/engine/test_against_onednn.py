"""Random problems through both primd and real oneDNN.

oneDNN's functions are less exact than the contract asks, and unusual layouts can crash it, so this
keeps to what it supports well. The reference covers the rest.
"""

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from benchmarks import onednn
from benchmarks.onednn_backward import OneDnnBackward
from primd.engine.catalog import describe
from primd.engine.reference.layouts import logical
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.algorithms import BINARY_ALGS, ELTWISE_ALGS
from tests.harness import create
from tests.peers import require_peer
from tests.specs import SPECS
from tests.strategies import ONEDNN_BINARY, ONEDNN_ELTWISE

pytestmark = pytest.mark.system
SMOOTH = [{"kind": "eltwise", "alg": alg} for alg in ("relu", "tanh", "gelu_erf", "swish", "abs")]
NOT_IN_ONEDNN = {"cumulative", "gather", "gather_elements", "iota", "pad", "scatter", "top_k"}
NOT_IN_ONEDNN |= {"attention"}  # on a CPU
NOT_IN_ONEDNN |= {"rnn"}  # in every form; its usual ones are below
OUR_OWN_ALGS = {*ELTWISE_ALGS, *BINARY_ALGS, "argmax", "argmin"} - {*ONEDNN_ELTWISE, *ONEDNN_BINARY}
ROW_MAJOR_ONLY = ("group_normalization", "layer_normalization", "lrn", "matmul")
WITHOUT_POST_OPS = ("concat", "eltwise", "lrn", "prelu", "reorder", "shuffle", "split", "sum")


@pytest.fixture(scope="module", autouse=True)
def library():
    require_peer(onednn.LIBRARY.exists(), onednn.ABSENT)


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


RECURRENT = [
    "--alg=VANILLA_RNN --activation=TANH --direction=sum l2t3mb2sic5",
    "--alg=VANILLA_LSTM --direction=concat l2t3mb2sic5",
    "--alg=VANILLA_LSTM --with-peephole=true --with-projection=true t3mb2sic4slc3dhc6dic4",
    "--alg=VANILLA_GRU --direction=right2left l2t3mb2sic5",
    "--alg=LBR_GRU --direction=concat t3mb2sic5slc7",
    "--alg=VANILLA_AUGRU t3mb2sic5slc7",
    "--alg=LBR_AUGRU t3mb2sic5slc7",
]


@pytest.mark.parametrize(
    "text",
    [
        *(f"--rnn {text}" for text in RECURRENT),
        # Its gradients of an AUGRU, and of an RMS normalization, disagree with finite differences.
        *(f"--rnn --prop=BWD_DW {text}" for text in RECURRENT if "AUGRU" not in text),
        *(
            f"--{driver} --dir={direction} g2mb2ic6ih7oc4kh3sh2ph1dh1"
            for driver in ("conv", "deconv")
            for direction in ("BWD_D", "BWD_WB")
        ),
        *(f"--ip --dir={direction} mb3ic5ih2oc4" for direction in ("BWD_D", "BWD_WB")),
        *(
            f"--pool --dir=BWD_D --alg={alg} mb2ic9ih7kh3sh2ph1"
            for alg in ("max", "avg_p", "avg_np")
        ),
        *(f"--pool --alg={alg} mb2ic9ih3oh6kh2ph2" for alg in ("max", "avg_p")),  # empty windows
        "--pool --dt=s8:f32 mb2ic9ih3oh6kh2ph2",
        *(f"--bnorm --dir=BWD_DW --flags={flags} mb3ic5ih4" for flags in ("CH", "GCH")),
        *(f"--lnorm --dir=BWD_DW --flags={flags} 3x2x19" for flags in ("CH", "GCH")),
        "--gnorm --dir=BWD_DW --flags=CH g2mb3ic6ih4",
        *(f"--softmax --dir=BWD_D --alg={alg} 3x19x2" for alg in ("softmax", "logsoftmax")),
        *(f"--lrn --dir=BWD_D --alg={alg} mb2ic7ih5ls3alpha0.5" for alg in ("across", "within")),
        *(
            f"--resampling --dir=BWD_D --alg={alg} mb2ic3ih5oh8iw7ow3"
            for alg in ("nearest", "linear")
        ),
        "--prelu --dir=BWD_DW 2x3x5:1x3x1",
        "--shuffle --dir=BWD_D --group=2 2x6x5",
        *(
            f"--eltwise --dir=BWD_D --alg={alg} --alpha=0.25 --beta=0.5 50"
            for alg in ONEDNN_ELTWISE
            if alg != "round"
        ),
    ],
)
def test_a_problem_string_means_what_it_does_to_onednn(engine, text):
    problem = describe({"problem": text})
    inputs = sample_inputs(problem)
    free = [name for name in problem.inputs if name in onednn.RNN_MATRICES]
    peer = (OneDnnBackward if problem.forward else onednn.OneDnn)(problem, inputs, free)
    peer.run()
    for name, ours in create(engine, problem.document).execute(inputs).outputs.items():
        np.testing.assert_allclose(ours, peer.outputs[name], rtol=1e-4, atol=1e-4, err_msg=name)
