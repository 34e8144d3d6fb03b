"""8-bit products are exact, to the last bit of an s32, on every path."""

import itertools

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.cpu.jit.isa import best_isa, emulated
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.errors import Unsupported
from tests.engine.byte_products import SHAPES, assert_exact, typed
from tests.harness import check, create, microkernels, new_engine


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


@pytest.fixture(scope="module", params=[("avx512", "avx512vnni"), ("neon", "dotprod")], ids=str)
def with_byte_dot(request):
    """This CPU if it has that instruction, and otherwise an emulation, so every run tests both."""
    name, extra = request.param
    native = best_isa("avx512")
    return new_engine(native if extra in native.extras else emulated(name, extra))


def factor_sizes(engine, spec):
    return {x.product.a.size for x in microkernels(create(engine, spec))}


@pytest.mark.parametrize(
    ("kind", "src", "weights", "zero_points", "more"),
    [
        ("matmul", "u8", "s8", {}, {}),
        ("matmul", "s8", "u8", {}, {"dst": {"dtype": "s32", "tag": "ba"}}),
        ("matmul", "s8", "s8", {"src": 1, "weights": 2}, {}),
        ("matmul", "u8", "u8", {"src": 2}, {}),
        ("inner_product", "s8", "s8", {"src": 2, "weights": 1}, {}),
        ("convolution", "u8", "s8", {"src": 0}, {"strides": 2, "dilations": 2, "padding_l": 3}),
        ("convolution", "s8", "u8", {"src": 2, "weights": 1}, {"padding_l": 9}),
        ("deconvolution", "s8", "u8", {"src": 2, "weights": 1}, {}),
    ],
)
def test_offsets_stay_on_the_byte_dot_product(with_byte_dot, kind, src, weights, zero_points, more):
    spec = typed(kind, src, weights, zero_points=zero_points, **more)
    assert factor_sizes(with_byte_dot, spec) == {1}
    assert_exact(with_byte_dot, spec)
    problem, generator = describe(spec), np.random.default_rng(0)
    extremes = {
        name: generator.choice(np.int32([-1024, -33, 0, 255, 1024]), md.shape)
        for name, md in problem.inputs.items()
        if name.startswith("zero_points")
    }
    check(with_byte_dot, spec, extremes, bound=["weights", *extremes])


def test_each_wide_group_has_the_row_sums_of_its_own_zero_points(with_byte_dot):
    spec = typed("convolution", "s8", "s8", groups=2, zero_points={"src": 2, "weights": 0})
    spec["src"]["dims"], spec["weights"]["dims"] = [1, 6, 4, 4], [22, 3, 3, 3]
    spec["bias"]["dims"] = [22]
    zero_points = {
        "zero_points.src": np.arange(6, dtype="i4"),
        "zero_points.weights": np.int32([5]),
    }
    check(with_byte_dot, spec, zero_points)


def test_many_phases_do_not_each_plan_a_compensation(with_byte_dot):
    spec = typed("deconvolution", "s8", "s8", strides=17, zero_points={"src": 2, "weights": 0})
    spec["src"]["dims"], spec["weights"]["dims"] = [1, 6, 2, 2], [4, 3, 17, 17]
    assert len(create(with_byte_dot, spec).program.kernels) < 2 * 17 * 17
    check(with_byte_dot, spec)


def test_compensation_past_s32_is_exact(with_byte_dot):
    spec = typed("convolution", "s8", "u8", zero_points={"src": 0, "weights": 0})
    spec["src"]["dims"], spec["weights"]["dims"] = [1, 5000, 3, 3], [19, 5000, 3, 3]
    zero_points = {"zero_points.src": np.int32([1024]), "zero_points.weights": np.int32([1])}
    weights = np.zeros((19, 5000, 3, 3), "u1")  # the largest in size, once they are s8
    check(with_byte_dot, spec, {"weights": weights, **zero_points})


def test_zero_points_that_do_not_factor_out_are_subtracted_first(with_byte_dot):
    spec = typed("matmul", "u8", "s8", zero_points={"src": 3, "weights": 1})
    assert factor_sizes(with_byte_dot, spec) == {2}
    assert_exact(with_byte_dot, spec)
