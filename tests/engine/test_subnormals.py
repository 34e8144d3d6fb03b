import numpy as np
import pytest

from tests.harness import create, new_engine

TINY = np.float32(1e-40)


@pytest.mark.parametrize("count", [3, 3_000_000], ids=["caller", "workers"])
@pytest.mark.parametrize("flush", [False, True])
def test_subnormals_are_kept_unless_flushed(flush, count):
    spec = {"kind": "binary", "alg": "mul", "src0": [count], "src1": [1]}
    product = create(new_engine(threads=2, flush_subnormals=flush), spec)
    for a, b in ((TINY, 2.0**30), (2.0**-100, 2.0**-30)):  # one as an input, then as a result
        inputs = {"src0": np.full(count, a, "f4"), "src1": np.float32([b])}
        kept = inputs["src0"] * inputs["src1"]
        assert kept.all(), "the caller's own arithmetic flushes"
        np.testing.assert_array_equal(product.execute(inputs).outputs["dst"], kept * (not flush))


def test_flushing_spares_copies_and_f16(each_isa):
    engine = new_engine(each_isa.machine.isa, flush_subnormals=True)
    for src, dtype in ((np.full(40, TINY), "f32"), (np.full(40, 6e-8, "f2"), "f16")):
        copy = create(
            engine, {"kind": "reorder", "src": {"dims": [40], "dtype": dtype}, "dst": [40]}
        )
        np.testing.assert_array_equal(copy.execute({"src": src}).outputs["dst"], src)
