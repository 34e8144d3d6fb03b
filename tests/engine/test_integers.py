"""8-bit products are exact, to the last bit of an s32, on every path."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from primd.engine.catalog import describe, expected
from primd.engine.cpu.jit.values import I32
from primd.engine.cpu.microkernels import products
from primd.engine.engine import Engine
from primd.engine.reference.evaluate import rounded
from primd.engine.reference.layouts import logical
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.errors import Unsupported
from tests.harness import check, create

SHAPES = {
    "matmul": {"src": [7, 2501], "weights": [2501, 19], "bias": [19]},
    "inner_product": {"src": [1, 277, 3, 3], "weights": [19, 277, 3, 3], "bias": [19]},
    "convolution": {
        "src": [1, 301, 5, 5],
        "weights": [19, 301, 3, 3],
        "bias": [19],
        "padding_l": 1,
    },
    "deconvolution": {
        "src": [1, 6, 5, 5],
        "weights": [4, 3, 3, 3],
        "bias": [4],
        "groups": 2,
        "strides": 2,
    },
}


def typed(kind, src, weights, **more):
    spec = {"kind": kind, **SHAPES[kind], "dst": {"dtype": "s32"}, **more}
    dtypes = {"src": src, "weights": weights, "bias": "s32"}
    return spec | {name: {"dims": spec[name], "dtype": dtype} for name, dtype in dtypes.items()}


def assert_exact(engine, spec):
    problem = describe(spec)
    inputs = sample_inputs(problem)
    for name in ("src", "weights"):  # large, so that the sums pass 2**24
        inputs[name] = np.iinfo(inputs[name].dtype).max - (inputs[name] & 7)
    inputs["bias"] = inputs["bias"] + 2**26
    reference = expected(problem, inputs)["dst"].value
    found = logical(problem["dst"], check(engine, spec, inputs)["dst"])
    np.testing.assert_array_equal(found, rounded(reference, problem["dst"].dtype))


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize(("src", "weights"), list(itertools.product(["u8", "s8"], repeat=2)))
def test_sums_reach_an_s32_dst_whole(each_isa, kind, src, weights):
    assert_exact(each_isa, typed(kind, src, weights))
    assert_exact(
        each_isa, typed(kind, src, weights, zero_points={"src": 2, "weights": 1, "dst": 0})
    )


def test_a_sum_past_s32_saturates(engine):
    spec = typed("matmul", "u8", "u8")
    spec["src"]["dims"], spec["weights"]["dims"] = [2, 40_000], [40_000, 19]
    assert_exact(engine, spec)


def test_a_zero_point_that_could_not_be_exact_is_refused(engine):
    spec = typed("matmul", "u8", "s8", zero_points={"src": 0})
    check(engine, spec, {"zero_points.src": np.array([-1024], "i4")})
    inputs = sample_inputs(describe(spec)) | {"zero_points.src": np.array([1025], "i4")}
    with pytest.raises(Unsupported, match="holds 1025"):
        create(engine, spec).execute(inputs)


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("src", ["u8", "s8"])
def test_the_byte_layout_of_vnni_and_neon(engine, monkeypatch, kind, src):
    """With the instruction spelled out, so that its packing is tested on a CPU without it."""

    def dot_bytes(total, a, b):
        for first in range(4):
            every_fourth = range(first, 4 * total.lanes, 4)
            total += a.shuffle(every_fourth).to(I32, signed=src == "s8") * b.shuffle(
                every_fourth
            ).to(I32)
        return total

    monkeypatch.setattr(products, "dot_bytes", dot_bytes)
    monkeypatch.setattr("primd.engine.ops.lowering.factors.byte_dot_dtype", lambda _: src)
    # Another record of the same ISA, so that no code that was compiled for the real one is used.
    emulated = replace(engine.machine.isa, optional=("emulated",))
    assert_exact(Engine(emulated), typed(kind, src, "s8"))


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_narrow_weights_stay_narrow(engine, dtype):
    spec = {"kind": "matmul", "src": [9, 512], "weights": {"dims": [512, 64], "dtype": dtype}}
    weights = sample_inputs(describe(spec))["weights"]
    assert max(create(engine, spec, {"weights": weights}).packed.values()) == weights.nbytes
    check(engine, spec, bound=["weights"])
