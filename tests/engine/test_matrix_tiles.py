"""8-bit products on AMX: on this CPU's if it has one, and always on an emulation."""

import re
from dataclasses import replace

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.cpu.jit import isa as isas
from primd.engine.cpu.jit.compiler import assembly
from primd.engine.cpu.jit.isa import AMX, best_isa, emulated
from primd.engine.cpu.microkernels.products import Product
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.layout.dtypes import DType
from primd.engine.workbench.samples import sample_inputs
from tests.harness import check, create, guarded, microkernels, new_engine

NATIVE = [best_isa()] * (AMX in best_isa().extras)


@pytest.fixture(
    scope="module",
    params=[*NATIVE, emulated("avx512", "avx512vnni", AMX)],
    ids=lambda isa: "emulated" if isa.is_emulated else "native",
)
def tiled(request):
    return new_engine(request.param, threads=2)


def typed(kind, src, weights, tag=None, **more):
    layout = {"tag": tag} if tag else {}
    return {
        "kind": kind,
        "src": {"dims": src, "dtype": "u8", **layout},
        "weights": {"dims": weights, "dtype": "s8"},
        "dst": {"dtype": "s32", **layout},
        **more,
    }


def check_on_tiles(engine, spec):
    assert "amx" in {x.family for x in microkernels(create(engine, spec))}
    check(engine, spec)


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 64, 32), (3, 68, 16), (16, 128, 48), (17, 64, 33), (32, 1028, 64), (67, 2116, 80)],
)
def test_every_height_and_every_remainder_of_k_is_exact(tiled, m, k, n):
    primitive = create(tiled, typed("matmul", [m, k], [k, n]))
    inputs = sample_inputs(primitive.problem)
    assert [x.family for x in microkernels(primitive)] == ["amx"]
    wanted = inputs["src"].astype("i8") @ inputs["weights"].astype("i8")
    np.testing.assert_array_equal(primitive.execute(inputs).outputs["dst"], wanted)


@pytest.mark.parametrize(
    "spec",
    [
        typed("convolution", [2, 64, 5, 19], [32, 64, 3, 3], "nhwc", padding_l=1),
        typed("convolution", [1, 3, 17, 17], [32, 3, 7, 7], "nhwc", padding_l=3, strides=2),
        typed("convolution", [1, 8, 9, 9], [32, 8, 3, 3], "nhwc", dilations=2),
        typed("convolution", [1, 24, 3, 3], [32, 24, 5, 5], "nhwc", padding_l=6),  # it skips taps
        typed("convolution", [1, 12, 6, 6], [32, 12, 3, 3], padding_l=1, zero_points={"src": 0}),
        typed("convolution", [1, 128, 5, 5], [64, 64, 1, 1], "nhwc", groups=2),
        typed("deconvolution", [1, 20, 5, 5], [32, 20, 4, 4], "nhwc", strides=2),
    ],
    ids=["3x3", "stem", "dilated", "padding", "zero point", "groups", "deconvolution"],
)
def test_short_and_scattered_taps(tiled, spec):
    check_on_tiles(tiled, spec)


def test_a_row_that_ends_at_a_page_is_not_overrun(tiled):
    primitive = create(tiled, typed("matmul", [5, 68], [68, 32]))
    inputs = sample_inputs(primitive.problem)
    src = guarded(inputs["src"], at_end=True)
    found = primitive.execute(inputs | {"src": src}).outputs["dst"]
    np.testing.assert_array_equal(found, src.astype("i4") @ inputs["weights"])


@pytest.mark.parametrize("scale", [6, 0.1, -3.3, 1.9999999, 2.0**-63, 0, 1e-42, 3e38, np.inf])
def test_quantizing_by_a_reciprocal_rounds_as_a_division_does(tiled, scale):
    ties = (np.arange(-130, 130) + 0.5).astype("f4")
    with np.errstate(all="ignore"):
        near = ties * np.float32(scale)
        special = np.float32([0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-45])
        x = np.concatenate([near, *(np.nextafter(near, to) for to in special[1:3]), special])
        wanted = np.nan_to_num(x / np.float32(scale)).round().clip(-128, 127)
    spec = {"kind": "reorder", "src": [len(x)], "dst": {"dtype": "s8"}, "scales": {"dst": 0}}
    inputs = {"src": x, "scales.dst": np.float32([scale])}
    found = tiled.create(describe(spec)).primitive.execute(inputs).outputs["dst"]
    np.testing.assert_array_equal(found, wanted)


def test_the_loop_has_four_products_for_four_loads():
    isa = replace(isas.ISAS[0], extras=isas.ISAS[0].optional)
    code = assembly(microkernel_for(isa, Product(DType.u8, DType.s8), steps=16).source(isa))
    (loop,) = [block for block in re.split(r"\n\.?LBB\w+:", code) if "tdpbusd" in block]
    assert loop.count("tdpbusd") == loop.count("tileloadd") == 4


def test_a_cap_at_avx512_leaves_amx_out(monkeypatch):
    with_amx = replace(isas.ISAS[0], extras=("avx512vnni", AMX))
    monkeypatch.setattr(isas, "HOST_ARCH", "x86_64")
    monkeypatch.setattr(isas, "host_isas", lambda: (with_amx,))
    assert best_isa() == with_amx and best_isa("avx512").extras == ("avx512vnni",)


def test_amx_is_left_alone_if_the_system_refuses_it(monkeypatch):
    features = dict.fromkeys(("avx512vnni", AMX), True)
    monkeypatch.setattr(isas, "HOST_ARCH", "x86_64")
    monkeypatch.setattr(isas.llvm, "get_host_cpu_features", lambda: features)
    monkeypatch.setattr(isas, "_may_use_tiles", lambda: False)
    assert isas._host_features() == {"avx512vnni"}
