"""`explain`, `bench` and `compare`, from the command line and from the clients."""

import importlib
import json
import pkgutil
from unittest import mock

import numpy as np
import pytest

import primd
from primd.engine.cpu import kernels
from primd.engine.cpu.jit.isa import HOST_ARCH, best_isa
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.workbench import measure
from primd.engine.workbench.explain import KERNEL_WORDS
from primd.schemas.errors import InvalidArgument
from tests.graphs import weights
from tests.onnx_models import dense, saved
from tests.service.wire import RELU

PROBLEM = "--conv --attr-post-ops=add:f32:1,add:f32:3,add:f32:14 ic3oc8ih9kh3"


def test_a_problem_string_and_its_own_line_share_an_id(each_client):
    created = each_client.create({"problem": PROBLEM}).description
    assert len(created["alternatives"]) == 3
    assert each_client.create({"problem": created["verbose"][-1]}).id == created["id"]


def test_explain(cli):
    text = cli("explain", "benchdnn", *PROBLEM.split(), "--asm")
    for words in (
        "per_mb",
        "spatial",
        "batch",
        "[2, 8, 7, 7]",
        "not one group for each channel",
        "# tile_",
    ):
        assert words in text


def test_bench_and_compare(cli):
    reports = cli("bench", PROBLEM, "--max-ms", "5", "--json")
    assert [x["runs"] > 0 for x in reports] == [True] * 3
    text = cli(
        "compare", json.dumps({**RELU, "src": [2, 3, 4, 5]}), "--sweep-masks", "--max-ms", "2"
    )
    assert all(name in text for name in ("scalar", "per_oc", "per_mb_w", "no_broadcast", "speedup"))


@pytest.mark.parametrize(
    ("isa", "dtypes", "instruction"),
    [
        ("neon", "f32", "fmla"),
        ("neon_dotprod", "s8:s8:f32", "sdot"),
        ("avx2", "f32", "%ymm"),
        ("avx512_vnni", "u8:s8:f32", "vpdpbusd"),
        ("avx512_amx", "u8:s8:f32", "tdpbusd"),
    ],
)
def test_any_isas_kernels_on_this_host(cli, isa, dtypes, instruction):
    report = cli(
        "explain", "--matmul", f"--dt={dtypes}", "40x64:64x64", "--asm", "--isa", isa, "--json"
    )
    assert report["impl"] == f"jit:{isa.partition('_')[0]}"
    assert instruction in "".join(report["asm"].values())


def test_an_unknown_isa_is_refused(each_client):
    with pytest.raises(primd.Error, match="neon_dotprod"):
        each_client.explain({**RELU, "src": [3]}, isa="sve")


def test_a_cap_of_another_architecture_says_what_it_gives(caplog):
    found = best_isa("neon" if HOST_ARCH == "x86_64" else "avx2")
    assert f"the cap gives {found.name}" in caplog.text


def test_every_kernel_has_words():
    modules = pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}.")
    found = {
        name.lower()
        for module in modules
        for name, x in vars(importlib.import_module(module.name)).items()
        if hasattr(x, "emit") and x.__module__ == module.name
    }
    assert found == KERNEL_WORDS.keys()


def test_a_models_time_by_step(cli, tmp_path):
    arguments = (
        "bench",
        str(saved(dense(), tmp_path / "m.onnx")),
        "--dim",
        "batch=8",
        "--max-ms",
        "4",
    )
    report = cli(*arguments, "--json")
    (step,) = report["steps"]
    assert (step["kind"], step["fused"], step["share"]) == ("matmul", "add", 1)
    assert step["flops"] == 8 * 48 * (2 * 64 + 1) and step["peak_share"] > 0
    assert all(words in cli(*arguments) for words in ("8x64:64x48", "% of ", "GFLOP/s in f32"))


def test_steps_come_in_order_and_their_shares_add_up(each_client):
    g = primd.Graph()
    spec = g.spec(y=g.step("softmax", src=(g.input("x", [4, 8]) @ weights(8, 8)).apply("relu")))
    steps = each_client.benchmark(spec, max_ms=2, by_step=True)["steps"]
    assert [(x["kind"], x["fused"]) for x in steps] == [("matmul", "relu"), ("softmax", "")]
    assert sum(x["share"] for x in steps) == pytest.approx(1)


@pytest.mark.parametrize(
    ("chained", "is_noise"),
    [([2, 2.1, 1.9, 2.2, 2], False), ([1.6, 0.2, 1.2, 1.5, 1.1], True), ([2, 2], True)],
)
def test_a_difference_within_the_spread_is_called_so(in_process, chained, is_noise):
    rounds = [[[1.0]] * len(chained), [[float(x)] for x in chained]]
    with mock.patch.object(measure, "_timed", return_value=rounds):
        report = in_process.compare({**RELU, "src": [3], "post_ops": [RELU]})
    assert report["within_spread"] == is_noise
    assert report["speedup_low"] <= report["speedup"] <= report["speedup_high"]


@pytest.mark.parametrize(
    ("dtype", "first", "second", "difference"),
    [
        (DType.u4, [0x10], [0x20], 1),
        (DType.s4, [0x0F], [0x00], 1),
        (DType.s64, [0, 2**60], [0, 2**60 + 1], 1),
        (DType.f32, [np.nan, np.inf], [np.nan, np.inf], 0),
        (DType.f32, [np.nan, 1], [1, 1], np.inf),
    ],
)
def test_a_comparisons_difference_is_between_elements(dtype, first, second, difference):
    buffers = (np.array(x, dtype.numpy) for x in (first, second))
    assert measure.largest_difference(Memory.dense((2,), dtype), *buffers) == difference


def test_every_command_takes_a_problem_unquoted(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[-1, 2]]))
    words = ["--eltwise", "--alg=abs", "1x2"]
    cli("run", *words, "src=x.npy", "-o", "y.npy")
    assert "dst: right" in cli("verify", *words, "src=x.npy", "actual.dst=y.npy")
    assert cli("load", *words, "--duration", "0.05", "--json")["errors"] == 0


def test_dim_is_refused_for_a_spec_whose_dims_are_a_list(cli):
    with pytest.raises(InvalidArgument, match="leave out --dim"):
        cli("explain", '{"kind": "reshape", "src": [2, 3], "dims": [6]}', "--dim", "n=1")
