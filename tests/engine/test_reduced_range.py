"""Without VNNI, bound weights within +-64 stay bytes, since no pair of products can saturate."""

from dataclasses import replace

import numpy as np
import pytest

from primd.engine.catalog import describe, expected
from primd.engine.cpu.jit.isa import emulated, host_isas
from primd.engine.cpu.microkernels.products import has_saturating_byte_dot
from primd.engine.reference.layouts import logical
from primd.engine.workbench.samples import sample_inputs
from tests.engine.byte_products import SHAPES, typed
from tests.harness import check, create, microkernels, new_engine

WITHOUT_VNNI = [replace(isa, extras=()) for isa in host_isas()]
ISAS = list(filter(has_saturating_byte_dot, [*WITHOUT_VNNI, emulated("avx512")]))


@pytest.fixture(scope="module", params=ISAS, ids=lambda isa: f"{isa.name}-{isa.is_emulated}")
def without_vnni(request):
    return new_engine(request.param, threads=2)


def factor_sizes(primitive):
    return {x.product.a.size for x in microkernels(primitive)}


def assert_exact_at_extremes(engine, spec, weights):
    """src is at its largest, and all of a product's weights but a few have one sign."""
    problem, random = describe(spec), np.random.default_rng(0)
    inputs = sample_inputs(problem)
    inputs["src"] = np.iinfo(inputs["src"].dtype).max - (inputs["src"] & 1)
    inputs["weights"] = random.choice(np.int8(weights), inputs["weights"].shape, p=[0.9, 0.1])
    found = logical(problem["dst"], check(engine, spec, inputs, bound=["weights"])["dst"])
    np.testing.assert_array_equal(found, expected(problem, inputs)["dst"].value)
    return create(engine, spec, {"weights": inputs["weights"]})


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize(
    ("src", "zero_points", "weights"),
    [
        ("u8", {}, [64, -64]),
        ("s8", {"src": 0}, [-64, 63]),
        ("u8", {"src": 2, "weights": 0}, [64, 1]),
    ],
)
def test_they_stay_bytes_and_are_exact(without_vnni, kind, src, zero_points, weights):
    spec = typed(kind, src, "s8", zero_points=zero_points)
    assert factor_sizes(assert_exact_at_extremes(without_vnni, spec, weights)) == {1}


@pytest.mark.parametrize("columns", [1, 3, 8, 40, 64])
def test_so_do_those_of_every_width(without_vnni, columns):
    spec = typed("matmul", "u8", "s8")
    spec["weights"]["dims"], spec["bias"]["dims"] = [2501, columns], [columns]
    assert factor_sizes(assert_exact_at_extremes(without_vnni, spec, [-64, 64])) == {1}


@pytest.mark.parametrize("weights", [[65, 0], [-65, 0], [-128, 0], [0, 127]])
def test_larger_ones_are_widened(without_vnni, weights):
    spec = typed("matmul", "u8", "s8")
    assert factor_sizes(assert_exact_at_extremes(without_vnni, spec, weights)) == {2}


def test_equal_steps_share_no_plan_unless_their_ranges_agree(without_vnni):
    sizes = {"a": 64, "b": 127, "c": -64}
    weights = {f"w{name}": np.full((32, 16), x, "i1") for name, x in sizes.items()}
    inputs = {name: {"dims": [32, 16], "dtype": "s8"} for name in weights}
    steps = [
        {
            "kind": "matmul",
            "dst": {"dtype": "s32"},
            "args": {"src": "x", "weights": f"w{y}", "dst": y},
        }
        for y in sizes
    ]
    inputs["x"] = {"dims": [5, 32], "dtype": "u8"}
    spec = {"kind": "graph", "inputs": inputs, "steps": steps, "outputs": list(sizes)}
    primitive = create(without_vnni, spec, weights)
    outputs = primitive.execute({"x": np.full((5, 32), 255, "u1")}).outputs
    assert factor_sizes(primitive) == {1, 2}
    for name, weight in sizes.items():
        assert (outputs[name] == 32 * 255 * weight).all()
