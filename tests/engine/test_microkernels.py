"""Nothing outside a microkernel's record assumes its MR, NR, KC or unrolling."""

import itertools

import pytest

from primd.engine.catalog import describe
from primd.engine.cpu.microkernels import registry
from primd.engine.cpu.microkernels.outer_product import outer_product
from primd.engine.cpu.microkernels.products import Product
from primd.engine.cpu.microkernels.registry import Entry, microkernel_for
from primd.engine.layout.dtypes import DType
from primd.engine.workbench.samples import sample_inputs
from tests.harness import check, create, microkernels, new_engine

RELU = {"kind": "eltwise", "alg": "relu"}


def matmul(m, k, n, **more):
    return {"kind": "matmul", "src": [m, k], "weights": [k, n], **more}


def register(monkeypatch, isa, mr, vectors, kc=512, unroll=4, **accepts):
    entry = Entry(isa.name, outer_product(mr, vectors * isa.lanes, kc, unroll), **accepts)
    monkeypatch.setattr(registry, "MICROKERNELS", [entry, *registry.MICROKERNELS])


def shapes_run(primitive):
    return {(x.mr, x.nr) for x in microkernels(primitive)}


@pytest.mark.parametrize(("mr", "vectors", "kc", "unroll"), [(6, 4, 512, 4), (3, 3, 48, 3)])
def test_another_shape_multiplies_and_convolves(engine, monkeypatch, mr, vectors, kc, unroll):
    isa = engine.machine.isa
    register(monkeypatch, isa, mr, vectors, kc, unroll)
    own, nr = new_engine(isa, threads=2), vectors * isa.lanes
    sizes = itertools.product((1, mr - 1, mr, 2 * mr + 1), (nr - 1, nr, 2 * nr + 1))
    specs = [matmul(m, k, n) for (m, n), k in zip(sizes, itertools.cycle((3, 37, kc + 1)))]
    specs += [
        matmul(270, 2 * kc + 5, 515, post_ops=[RELU]),
        matmul(140, 20, nr + 5, dst={"tag": "ba"}),
    ]
    convolution = {"kind": "convolution", "weights": [nr + 3, 7, 3, 3], "padding_l": 1}
    specs += [{**convolution, "src": {"dims": [2, 7, 9, 8], "tag": x}} for x in ("nhwc", "nchw")]
    if mr == 3:  # each pair of dtypes compiles MR more functions
        weights = {"dims": [301, nr + 1], "dtype": "s8"}
        specs += [{"kind": "matmul", "src": {"dims": [7, 301], "dtype": "u8"}, "weights": weights}]
    for spec in specs:
        check(own, spec, bound=["weights"])
    assert shapes_run(create(own, matmul(9, 9, 9))) == {(mr, nr)}


def test_weights_are_packed_again_for_another_shape(engine, monkeypatch):
    own, isa = new_engine(engine.machine.isa, threads=2), engine.machine.isa
    weights = sample_inputs(describe(matmul(5, 8, 192)))["weights"]
    first = create(own, matmul(5, 8, 192), {"weights": weights})
    register(monkeypatch, isa, 3, 3, 48)
    check(own, matmul(6, 8, 192), {"weights": weights}, bound=["weights"])
    assert shapes_run(first) != shapes_run(create(own, matmul(6, 8, 192), {"weights": weights}))


def test_a_kc_that_could_overflow_s32_is_caught(engine, monkeypatch):
    register(monkeypatch, engine.machine.isa, 1, 1, kc=1024)
    factors = {name: {"dims": [23, 23], "dtype": "u8"} for name in ("src", "weights")}
    spec = {"kind": "matmul", **factors, "zero_points": {"src": 3, "weights": 3}}
    with pytest.raises(AssertionError, match="KC"):
        create(engine, spec)


def test_kc_is_a_multiple_of_16():
    with pytest.raises(ValueError, match="multiple of 16"):
        outer_product(mr=4, nr=16, kc=100)


def test_an_entry_may_serve_only_some_dtypes(engine, monkeypatch):
    isa, usual = engine.machine.isa, microkernel_for(engine.machine.isa)
    register(monkeypatch, isa, 1, 1, accepts=lambda product, _: product.b == DType.bf16)
    assert microkernel_for(isa) == usual
    assert microkernel_for(isa, Product(b=DType.bf16)).mr == 1
