"""Backward passes of single primitives: kernels against the reference, and that against itself."""

import numpy as np
import pytest
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st

from primd.engine.catalog import describe
from primd.engine.ir import verbose
from primd.engine.ir.backward import has_gradient
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.algorithms import BINARY_ALGS, ELTWISE_ALGS
from tests.engine.descriptions import verbose_body
from tests.engine.differences import check_by_differences
from tests.harness import check
from tests.specs import SPECS

KINDS = [kind for kind in SPECS if kind != "iota"]
FLOATS = ("f32", "bf16", "f16")
FEWER = settings(max_examples=max(settings().max_examples // 3, 1))


def in_floats(node, kept):
    """With f32 in the place of each tensor's dtype that is not `kept`, but for indices."""
    if isinstance(node, list):
        return [in_floats(item, kept) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("kind") == "sum" and "scale" in node:
        return node | {"dtype": None}
    untouched = ("indices", "dst_indices", "lengths", "scales", "zero_points")
    node = {key: x if key in untouched else in_floats(x, kept) for key, x in node.items()}
    return node | {"dtype": "f32"} if node.get("dtype", "bool") not in ("bool", *kept) else node


@st.composite
def backward(draw, kind, kept=FLOATS):
    spec = in_floats(draw(SPECS[kind]), kept)
    if kind == "rnn":
        spec = {x: y for x, y in spec.items() if x not in ("lengths", "scales", "zero_points")}
    names = [
        name
        for name, md in describe(spec).inputs.items()
        if has_gradient(md) and not name.startswith("scales.") and not md.overlaps_itself()
    ]
    assume(names)
    listed = draw(st.just(names) | st.lists(st.sampled_from(names), min_size=1, unique=True))
    return spec | {"gradients": listed}


@pytest.mark.system
@pytest.mark.parametrize("kind", KINDS)
@FEWER
@given(data=st.data())
def test_agrees_with_the_reference(every_isa, kind, data):
    spec = data.draw(backward(kind))
    problem = describe(spec)
    assert describe(problem.document).id == problem.id
    bound = data.draw(st.sampled_from([[], [], list(sample_inputs(problem))[:1]]))
    engine = data.draw(st.sampled_from(every_isa))
    note(engine.machine.isa.name)
    check(engine, spec, bound=bound)


@pytest.mark.system
@pytest.mark.parametrize("kind", KINDS)
@FEWER
@given(data=st.data())
def test_the_reference_agrees_with_finite_differences(kind, data):
    check_by_differences(data.draw(backward(kind, kept=())))


@pytest.mark.parametrize("alg", ELTWISE_ALGS)
def test_every_eltwise_slope(engine, alg):
    alpha, beta = (-0.5, 0.75) if "clip" in alg else (0.3, 0.6)
    spec = {"kind": "eltwise", "alg": alg, "alpha": alpha, "beta": beta, "gradients": ["src"]}
    low, high = {"acosh": (1.1, 5), "log": (0.1, 5), "pow": (0.1, 5), "sqrt": (0.1, 5)}.get(
        alg, (-0.9, 0.9) if alg in ("acos", "asin", "atanh", "log1p") else (-4.1, 4.2)
    )
    inside = np.linspace(low, high, 40, dtype="f4")
    assert check_by_differences(spec | {"src": [40]}, {"src": inside})
    edges = [0, -0.0, 1, -1, alpha, beta, 1e-20, 20, -20, 80, -80, 1e30, -1e30, np.inf, -np.inf]
    for dtype in ("f32", "f64"):
        src = np.array([*inside, *edges, np.nan], dtype.replace("f", "float"))
        check(engine, spec | {"src": {"dims": [len(src)], "dtype": dtype}}, {"src": src})


@pytest.mark.parametrize("alg", BINARY_ALGS)
def test_every_binary_alg(alg):
    spec = {
        "kind": "binary",
        "alg": alg,
        "src0": [5, 4],
        "src1": [4],
        "gradients": ["src0", "src1"],
    }
    spec |= {"src2": {"dims": [5, 1], "dtype": "bool"}} if alg == "select" else {}
    assert (
        check_by_differences(spec, {"src0": np.linspace(0.3, 3, 20, dtype="f4").reshape(5, 4)}) == 2
    )


@pytest.mark.parametrize(
    "text",
    [
        "--rnn --prop=BWD_DW --alg=VANILLA_AUGRU t3mb2sic5slc7",
        "--rnn --prop=BWD_DW --alg=LBR_AUGRU t3mb2sic5slc7",
        "--lnorm --dir=BWD_DW --flags=CM 3x2x19",
    ],
)
def test_gradients_that_onednn_gets_wrong(engine, text):
    spec = describe({"problem": text}).document
    assert check_by_differences(spec) == len(spec["gradients"])
    check(engine, spec)


@pytest.mark.system
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "split"])
@FEWER
@given(data=st.data())
def test_our_own_line_gives_the_id_back(kind, data):
    problem = describe(data.draw(backward(kind)))
    body = verbose_body(problem)
    assert describe({"problem": verbose.timed("exec", body, 1)}).document == problem.document, body


@pytest.mark.parametrize(
    "shape",
    [
        "mb2ic33ih9oc70kh3ph1",
        "mb3ic40ih1iw7oc5kh3kw5sw2dw1ph1pw6",
        "g2mb1ic64id3oc4kd3pd2",
        "mb1ic32iw90oc3kw70pw40",
        "g20mb2ic20ih6oc20kh5sh2ph2",
        "g20mb2ic20ih6oc20kh3dh1ph3",
    ],
)
@pytest.mark.parametrize("driver", ["conv", "deconv"])
def test_taps_in_padding(engine, driver, shape):
    spec = describe({"problem": f"--{driver} --stag=axb {shape}"}).document
    check(engine, spec | {"gradients": ["src", "weights"]})


@pytest.mark.parametrize("shape", ["mb2ic70ih9ls5", "mb3ic4ih1ls11", "mb1ic19ih40ls1"])
def test_lrn_across_contiguous_channels(each_isa, shape):
    check(each_isa, {"problem": f"--lrn --dir=BWD_D --tag=axb {shape}alpha3beta0.75"})
