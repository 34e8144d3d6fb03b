"""Each vector function keeps the bound in its docstring, and each formula keeps the contract."""

import ctypes
import math

import numpy as np
import pytest

from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.compiler import Code
from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.values import F32, I64, PTR
from primd.engine.layout.dtypes import address
from primd.schemas.algorithms import BINARY_ALGS, ELTWISE_ALGS
from tests.harness import check

# One float in about 4,000, of every sign and exponent.
SWEEP = np.arange(0, 2**32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32)
EDGES = np.array(
    [0, -0.0, 1, -1, 0.5, 2.5, 1e-45, -1e-45, 3.4e38, -3.4e38, np.inf, -np.inf, np.nan], "f4"
)


def applied(isa, function, x):
    f = Function(isa, [PTR, PTR, I64])
    src, dst, nbytes = f.arguments
    with f.loop(nbytes, step=16) as at:
        (dst + at).store(function((src + at).load(F32.times(4))))
    code, y = Code(f), np.empty_like(x)
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(code.address)(address(x), address(y), x.nbytes)
    return y


@np.vectorize
def gelu(x):
    return x * math.erfc(-x / math.sqrt(2)) / 2


def power(exponent):
    return lambda x: maths.power(x, x.like(exponent), x.like(1))


@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "relative", "absolute"),
    [
        (maths.exp, np.exp, -86.8, 88.72, 3e-7, 0),
        (maths.expm1, np.expm1, -200, -1e-37, 1e-6, 0),
        (maths.log, np.log, 1e-45, 3.4e38, 3e-7, 0),
        (maths.log1p, np.log1p, 1e-37, 1, 3e-7, 0),
        (maths.tanh, np.tanh, -3e38, 3e38, 4e-7, 0),
        (maths.erf, np.vectorize(math.erf), -3e38, 3e38, 0, 5e-7),
        (maths.gelu, gelu, -3e38, 3e38, 6e-8, 6e-7),
        (maths.gelu, gelu, -3e38, 3e38, 5e-5, 1e-8),
        (power(2.5), lambda x: x**2.5, 1e-15, 1e15, 4e-7, 0),
        (power(-250), lambda x: x**-250, 0.71, 1.41, 4e-7, 0),
    ],
    ids=[
        "exp",
        "expm1",
        "log",
        "log1p",
        "tanh",
        "erf",
        "gelu",
        "small gelu",
        "power",
        "large power",
    ],
)
def test_error_bound(each_isa, function, exact, low, high, relative, absolute):
    near = np.linspace(max(low, -10), min(high, 10), 200_000, dtype="f4")
    x = np.concatenate([near, SWEEP[(low <= SWEEP) & (high >= SWEEP)]])
    x = x[: len(x) // 4 * 4].copy()
    expected = exact(x.astype(np.float64))
    found = applied(each_isa.machine.isa, function, x)
    np.testing.assert_allclose(found, expected, rtol=relative, atol=absolute)


PARAMETERS = {
    "clip": [(-1, 2)],
    "clip_v2": [(0, 0)],
    "elu": [(1, 0), (1000, 0), (0, 0)],
    "hardsigmoid": [(1 / 6, 0.5), (-1, 0), (0, 0.3)],
    "hardswish": [(1 / 6, 0.5), (-1, 0.5), (0, 0), (0, 0.5)],
    "linear": [(2, 1), (0, 1)],
    "pow": [(2, b) for b in (0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.7, 100)] + [(0, 2), (1e-30, 4)],
    "relu": [(0, 0), (0.1, 0), (-1, 0)],
    "soft_relu": [(1, 0), (-1, 0), (100, 0), (1e-3, 0)],
    "swish": [(1, 0), (-2, 0), (0, 0)],
}


@pytest.mark.parametrize("alg", ELTWISE_ALGS)
def test_eltwise_over_all_floats(each_isa, alg):
    x = np.concatenate([EDGES, SWEEP[::50], np.linspace(-20, 20, 4001, dtype="f4")])
    for alpha, beta in PARAMETERS.get(alg, [(0, 0)]):
        spec = {"kind": "eltwise", "alg": alg, "alpha": alpha, "beta": beta, "src": [len(x)]}
        check(each_isa, spec, {"src": x})


@pytest.mark.parametrize("alg", ["relu", "gelu_erf", "gelu_tanh", "swish", "mish", "hardswish"])
def test_limits_are_exact(each_isa, alg):
    x = np.array([-np.inf, np.inf, np.nan] * 3, "f4")
    dst = check(each_isa, {"kind": "eltwise", "alg": alg, "src": [9]}, {"src": x})["dst"]
    np.testing.assert_array_equal(dst, [0, np.inf, np.nan] * 3)


@pytest.mark.parametrize("alg", BINARY_ALGS)
def test_binary_over_every_pair_of_edges(each_isa, alg):
    n = len(EDGES)
    spec = {"kind": "binary", "alg": alg, "src0": [n, 1], "src1": [n]}
    inputs = {"src0": EDGES, "src1": EDGES}
    if alg == "select":
        spec["src2"], inputs["src2"] = [n, 1, 1], EDGES
    check(each_isa, spec, inputs)


def test_prelu_with_a_zero_slope_gives_the_limit(each_isa):
    spec = {"kind": "prelu", "src": [2, 4], "weights": [2, 1]}
    inputs = {
        "src": np.array([[-np.inf, -2, np.nan, 3]] * 2, "f4"),
        "weights": np.array([0, 0.5], "f4"),
    }
    expected = [[0, 0, np.nan, 3], [-np.inf, -1, np.nan, 3]]
    np.testing.assert_array_equal(check(each_isa, spec, inputs)["dst"], expected)


@pytest.mark.parametrize("count", [1, 4])
def test_a_function_that_is_computed_in_f64_reaches_f16(each_isa, count):
    check(each_isa, {"kind": "eltwise", "alg": "asin", "src": [count], "dst": {"dtype": "f16"}})
