"""The optional instructions are used on just the CPUs that have them."""

import re
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from numpy._core._multiarray_umath import __cpu_features__ as NUMPY_FEATURES

from primd.engine.cpu.jit import isa
from primd.engine.cpu.jit.isa import best_isa
from primd.engine.workbench.explain import listings
from tests.engine.byte_products import SHAPES, assert_exact, typed
from tests.harness import create, new_engine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="asks Linux about the CPU")
on_x86 = pytest.mark.skipif(isa.HOST_ARCH != "x86_64", reason="needs x86-64")


@pytest.mark.parametrize(
    ("hwcap", "extras"), [(0x119FFB, ("dotprod",)), (0x8FB, ())], ids=["neoverse-n1", "cortex-a53"]
)
def test_dotprod_comes_from_the_hardware_capabilities(monkeypatch, hwcap, extras):
    monkeypatch.setattr(isa, "HOST_ARCH", "aarch64")
    monkeypatch.setattr(isa, "_hardware_capabilities", lambda: hwcap)
    best = isa.host_isas.__wrapped__()[0]
    assert (best.name, best.extras) == ("neon", extras)


@on_x86
def test_llvm_reports_each_x86_feature_as_linux_does():
    flags = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)[1].split()
    linux_names = {"avx512vnni": "avx512_vnni", "avxvnni": "avx_vnni", "lzcnt": "abm"}
    reported = llvm.get_host_cpu_features()
    for each in isa.ISAS:
        for name in (*each.needs, *each.optional) if each.arch == "x86_64" else ():
            assert name in reported
            assert reported[name] or linux_names.get(name, name) not in flags, name


@pytest.mark.parametrize("kind", SHAPES)
def test_bytes_go_through_the_dot_product_where_there_is_one(engine, kind):
    """NumPy's own detection says which CPU this is."""
    name = engine.machine.isa.name
    if name not in ("neon", "avx512"):
        pytest.skip("NumPy does not look for AVX-VNNI")
    engine = new_engine(best_isa(name))  # without AMX
    feature, src, instruction = {
        "neon": ("ASIMDDP", "s8", "sdot"),
        "avx512": ("AVX512VNNI", "u8", "vpdpbusd"),
    }[name]
    spec = typed(kind, src, "s8")
    assembly = "".join(listings(create(engine, spec)).values())
    assert (f"\t{instruction}" in assembly) == NUMPY_FEATURES[feature]
    assert_exact(engine, spec)
