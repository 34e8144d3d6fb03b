import importlib
import json
import pkgutil
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

import primd
from primd.engine.cpu import kernels
from primd.engine.cpu.jit.isa import HOST_ARCH, best_isa
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.workbench import measure
from primd.engine.workbench.explain import KERNEL_WORDS
from primd.service.cli import app
from tests.engine.test_notation import PASTED
from tests.graphs import weights
from tests.onnx_models import dense, saved
from tests.service.wire import RELU

PROBLEM = "--conv --attr-post-ops=add:f32:1,add:f32:3,add:f32:14 ic3oc8ih9kh3"


@pytest.fixture
def primd_(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, status=0):
        done = CliRunner().invoke(
            app, [name, *arguments, "--url", server.url], catch_exceptions=False
        )
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return run


def test_a_problem_string_and_its_own_line_share_an_id(each_client):
    created = each_client.create({"problem": PROBLEM}).description
    assert len(created["alternatives"]) == 3
    assert each_client.create({"problem": created["verbose"][-1]}).id == created["id"]


def test_explain(primd_):
    text = primd_("explain", "benchdnn", *PROBLEM.split(), "--asm")
    for words in (
        "per_mb",
        "spatial",
        "batch",
        "[2, 8, 7, 7]",
        "not one group for each channel",
        "# tile_",
    ):
        assert words in text


def test_bench_and_compare(primd_):
    assert [x["runs"] > 0 for x in primd_("bench", PROBLEM, "--max-ms", "5", "--json")] == [
        True
    ] * 3
    text = primd_(
        "compare", json.dumps({**RELU, "src": [2, 3, 4, 5]}), "--sweep-masks", "--max-ms", "2"
    )
    assert all(name in text for name in ("scalar", "per_oc", "per_mb_w", "no_broadcast", "speedup"))


def test_log_and_replay(primd_, tmp_path):
    (tmp_path / "run.log").write_text(PASTED, "utf-16")
    assert all(
        p["primd_ms"] > 0 for p in primd_("log", "run.log", "--replay", "--json")["problems"]
    )
    text = primd_("log", "run.log")
    assert all(words in text for words in ("15.0%", "ref_int8:any", "assumed: epsilon", "skipped"))


def test_verify_gives_logical_coordinates(primd_, tmp_path):
    x = np.random.default_rng(0).standard_normal((1, 3, 4, 5), "f4")
    y = np.maximum(x, 0).transpose(0, 2, 3, 1).copy()
    np.save(tmp_path / "x.npy", x)
    arguments = (json.dumps({**RELU, "dst": {"tag": "nhwc"}}), "src=x.npy", "actual.dst=y.npy")
    np.save(tmp_path / "y.npy", y)
    assert "dst: right" in primd_("verify", *arguments)
    y[0, 3, 4, 1] = np.nan
    np.save(tmp_path / "y.npy", y)
    verdict = primd_("verify", *arguments, "--json", status=1)["outputs"]["dst"]
    assert (verdict["mismatches"], verdict["worst"][0]["index"]) == (1, [0, 1, 3, 4])


def test_tolerances_follow_the_dtype_and_the_length_of_the_sum(each_client):
    def ok(depth, error, dtype="f4"):
        inputs = {
            "src": np.resize(np.float32([1, -1]), (1, depth + 1)),
            "weights": np.ones((depth + 1, 1), "f4"),
        }
        actual = {"dst": np.array([[1 + error]], dtype)}
        return each_client.verify(
            {"kind": "matmul", "dst": {"dtype": np.dtype(dtype)}}, inputs, actual=actual
        )["ok"]

    assert ok(10_000, 0.01) and not ok(10, 0.01)
    assert ok(100, 2**-10, "f2") and not ok(100, 2**-9, "f2")


def test_block_padding_must_be_zero(each_client):
    spec, x = {"kind": "reorder", "dst": {"tag": "A4a"}}, np.float32([1, 2])
    verdicts = [
        each_client.verify(spec, {"src": x}, actual={"dst": np.float32([1, 2, pad, 0])})
        for pad in (0, 9)
    ]
    assert [verdict["ok"] for verdict in verdicts] == [True, False]


def test_what_cannot_be_judged_is_not_called_right(client, primd_, tmp_path):
    spec = {"kind": "reduction", "alg": "mul", "axes": [1]}
    x = np.float32([[2, 0.5] * 200, [1, 1] * 200])
    assert client.execute(spec, src=x)["dst"].tolist() == [[1], [1]]
    actual = np.float32([[12345], [1]])
    step, relu = {**spec, "args": {"src": "src", "dst": "h"}}, {"src": "h", "dst": "dst"}
    graph = {"kind": "graph", "steps": [step, {**RELU, "args": relu}], "outputs": ["dst"]}
    for each in (spec, {**spec, "post_ops": [RELU]}, graph):
        report = client.verify(each, {"src": x}, actual={"dst": actual})
        verdict = report["outputs"]["dst"]
        assert (report["ok"], verdict["unjudged"], verdict["mismatches"]) == (False, 1, 0)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", actual)
    text = primd_("verify", json.dumps(spec), "src=x.npy", "actual.dst=y.npy", status=1)
    assert "dst: 1 of 2 unjudged" in text


def test_a_product_that_can_only_underflow_is_judged(each_client):
    spec, x = {"kind": "reduction", "alg": "mul", "axes": [0]}, np.full(200, 0.5, "f4")
    reports = [each_client.verify(spec, {"src": x}, actual={"dst": [y]}) for y in (0.0, 1e-30)]
    assert [(r["ok"], r["outputs"]["dst"]["mismatches"]) for r in reports] == [
        (True, 0),
        (False, 1),
    ]


def test_a_tolerance_wider_than_the_dtype_judges_nothing(each_client):
    spec = {"kind": "reduction", "alg": "sum", "axes": [0], "dst": {"dtype": "s8"}}
    report = each_client.verify(
        spec, {"src": np.float32([1e9, -1e9])}, actual={"dst": np.int8([77])}
    )
    assert not report["ok"] and report["outputs"]["dst"]["unjudged"] == 1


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
def test_any_isas_kernels_on_this_host(primd_, isa, dtypes, instruction):
    report = primd_(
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


def test_a_models_time_by_step(primd_, tmp_path):
    arguments = (
        "bench",
        str(saved(dense(), tmp_path / "m.onnx")),
        "--dim",
        "batch=8",
        "--max-ms",
        "4",
    )
    report = primd_(*arguments, "--json")
    (step,) = report["steps"]
    assert (step["kind"], step["fused"], step["share"]) == ("matmul", "add", 1)
    assert step["flops"] == 8 * 48 * (2 * 64 + 1) and step["peak_share"] > 0
    assert all(words in primd_(*arguments) for words in ("8x64:64x48", "% of ", "GFLOP/s in f32"))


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


def test_every_command_takes_a_problem_unquoted(primd_, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[-1, 2]]))
    words = ["--eltwise", "--alg=abs", "1x2"]
    primd_("run", *words, "src=x.npy", "-o", "y.npy")
    assert "dst: right" in primd_("verify", *words, "src=x.npy", "actual.dst=y.npy")
    assert primd_("load", *words, "--duration", "0.05", "--json")["errors"] == 0


def line(impl, dtype, tag, shape, ms):
    mds = " ".join(f"{name}:{dtype}::blocked:{tag}::f0" for name in ("src", "wei", "dst"))
    return f"onednn_verbose,v1,primitive,exec,cpu,matmul,{impl},undef,{mds},,,{shape},{ms}\n"


def test_what_changed_between_two_logs(primd_, tmp_path):
    before = [("brg", "f32", "ab", "2x3:3x4", 1), ("brg", "bf16", "ab", "2x3:3x4", 4)]
    before += [("brg", "f32", "ab", "5x3:3x4", 2), ("brg", "f32", "ab", "6x3:3x4", 1)]
    after = [("ref", "f32", "ba", "2x3:3x4", 3)] * 2 + [("brg", "bf16", "ab", "2x3:3x4", 2)]
    after += [("brg", "f32", "ab", "5x3:3x4", 2.05), ("brg", "f32", "ab", "7x3:3x4", 0.5)]
    for name, rows in (("a.log", before), ("b.log", after)):
        (tmp_path / name).write_text("".join(line(*row) for row in rows))
    problems = primd_("log", "a.log", "b.log", "--json")["problems"]
    assert [(x["change"], round(x["added_ms"], 2), x["changed_impl"]) for x in problems] == [
        ("slower", 5, True),
        ("new", 0.5, False),
        ("same", 0.05, False),
        ("gone", -1, False),
        ("faster", -2, False),
    ]
    text = primd_("log", "a.log", "b.log")
    assert all(
        x in text
        for x in ("brg -> ref", "2x3:3x4 src:bf16 ", "Slower: 1", "Faster: 1", "less often: 1")
    )
    assert "2x3:3x4 src:f32 " in primd_("log", "a.log")


def test_gemm_and_external_lines(in_process):
    mds = "src_f32::blocked:ba:f0 wei_f32::blocked:ab:f0 dst_f32::blocked:ab:f0"
    more = "lda:10 ldb:12 attr-scales:src:common:2 attr-post-ops:sum:0.5 "
    head = "onednn_verbose,v1,primitive,exec"
    log = f"{head}:external,CpuGemm/a64_hybrid_6x16,0.25\n" * 2
    report = in_process.analyze_log(f"{log}{head},cpu,gemm_api,,undef,{mds},{more},,2x3:3x4,1.5\n")
    assert (report["total_ms"], report["skipped"]) == (1.5, [])
    assert report["external"] == [{"kind": "CpuGemm/a64_hybrid_6x16", "count": 2, "total_ms": 0.5}]
    spec = report["problems"][0]["spec"]
    assert (spec["src"]["strides"], spec["weights"]["strides"]) == ([1, 10], [12, 1])
    assert spec["post_ops"] == [{"kind": "sum", "scale": 0.5}] and "src" in spec["scales"]


def test_a_math_mode_makes_another_problem(primd_, tmp_path):
    plain = line("brg", "f32", "ab", "2x3:3x4", 1)
    (tmp_path / "a.log").write_text(plain + plain.replace(",,,", ",attr-fpmath:bf16,,"))
    (tmp_path / "b.log").write_text(plain)
    problems = primd_("log", "a.log", "b.log", "--json")["problems"]
    assert [problem["change"] for problem in problems] == ["same", "gone"]
