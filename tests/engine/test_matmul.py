import itertools

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.workbench.samples import sample_inputs
from tests.harness import check, create, new_engine
from tests.strategies import ONEDNN_BINARY, ONEDNN_ELTWISE

RELU = {"kind": "eltwise", "alg": "relu"}


def matmul(m, k, n, **more):
    return {"kind": "matmul", "src": [m, k], "weights": [k, n], "bias": [n], **more}


@pytest.mark.parametrize("bound", [(), ("weights",)], ids=["sent", "bound"])
def test_sizes_that_straddle_the_tile(each_isa, bound):
    isa = each_isa.machine.isa
    mr, nr = microkernel_for(isa).mr, microkernel_for(isa).nr
    rows = range(1, 2 * mr + 2)
    columns = (1, 3, isa.lanes + 1, nr - 1, nr, 4 * nr + 1, 5 * nr)
    for (m, n), k in zip(itertools.product(rows, columns), itertools.cycle((1, 3, 4, 5, 16, 37))):
        check(each_isa, matmul(m, k, n, post_ops=[RELU]), bound=bound)


@pytest.mark.parametrize("masks", [[], [3], [2], [1]], ids=str)
def test_adds_and_a_relu_in_the_microkernel_give_the_bits_of_the_epilogue(each_isa, masks):
    ops = [*({"kind": "binary", "alg": "add", "mask": mask} for mask in masks), RELU]
    spec = matmul(270, 9, 80, post_ops=ops)
    inputs = sample_inputs(describe(spec))
    inputs["src"][3, 0] = np.nan
    transposed = check(each_isa, {**spec, "dst": {"tag": "ba"}}, inputs)["dst"].T
    np.testing.assert_array_equal(check(each_isa, spec, inputs)["dst"], transposed)


@pytest.mark.parametrize("dst", ["ab", "ba"])
@pytest.mark.parametrize(
    "size", [(257, 513, 131), (531, 40, 515), (13, 1537, 1030), (3, 700, 4100)]
)
def test_sizes_that_straddle_blocks(each_isa, size, dst):
    residual = {"kind": "binary", "alg": "add", "mask": 3}
    check(each_isa, matmul(*size, dst={"tag": dst}, post_ops=[residual]))


@pytest.mark.parametrize("tags", list(itertools.product(["ab", "ba"], repeat=2)))
@pytest.mark.parametrize("size", [(1, 2100, 77), (70, 2100, 1), (1, 5, 1), (40, 50, 60)])
def test_transposes(each_isa, size, tags):
    m, k, n = size
    src, weights = {"dims": [m, k], "tag": tags[0]}, {"dims": [k, n], "tag": tags[1]}
    check(each_isa, matmul(*size, src=src, weights=weights))


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (5, 9)])
def test_a_long_sum_of_equal_terms_keeps_the_contract(engine, size):
    (m, n), k = size, 1_000_003
    inputs = {"src": np.full((m, k), 0.1, "f4"), "weights": np.ones((k, n), "f4")}
    check(engine, matmul(m, k, n), inputs)


@pytest.mark.parametrize("mask", range(16))
def test_every_broadcast_mask(each_isa, mask):
    ops = [{"kind": "binary", "alg": "mul", "mask": mask}, {"kind": "prelu", "mask": 15 - mask}]
    check(each_isa, {"kind": "matmul", "src": [2, 3, 9, 5], "weights": [5, 19], "post_ops": ops})
    check(each_isa, {**RELU, "src": {"dims": [2, 9, 3, 5], "tag": "nhwc"}, "post_ops": ops})


def test_a_chain_of_32(engine):
    smooth = [
        a for a in ONEDNN_ELTWISE if a not in ("clip", "clip_v2", "pow", "log", "sqrt", "exp")
    ]
    ops = [{"kind": "eltwise", "alg": alg} for alg in smooth]
    ops += [
        {"kind": "binary", "alg": alg, "mask": i % 4} for i, alg in enumerate(ONEDNN_BINARY[:-1])
    ]
    ops += [{"kind": "sum"}, {"kind": "prelu", "mask": 2}, {"kind": "sum", "scale": 2}]
    ops += [{"kind": "binary", "alg": "add", "mask": 3}, RELU]
    assert len(ops) == 32
    assert np.isfinite(check(engine, matmul(13, 7, 21, post_ops=ops))["dst"]).all()


@pytest.mark.parametrize("size", [(200, 1100, 150), (1, 3000, 300), (3, 300, 1000)])
def test_bits_do_not_depend_on_the_thread_count(size):
    spec = matmul(*size, post_ops=[{"kind": "eltwise", "alg": "gelu_erf"}])
    inputs = sample_inputs(describe(spec))
    results = {
        create(new_engine(threads=n), spec).execute(inputs).outputs["dst"].tobytes()
        for n in (1, 2, 5)
    }
    assert len(results) == 1


def test_one_row_reads_unbound_weights_in_place(engine):
    assert create(engine, matmul(1, 64, 64)).impl.startswith("jit_gemv:")
    packed = create(engine, matmul(64, 64, 64))
    assert packed.impl == f"jit:{engine.machine.isa.name}"
    assert "64 rows share the weights" in packed.lines.dispatch[0]
