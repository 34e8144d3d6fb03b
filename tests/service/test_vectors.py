"""Test vectors, from `primd vectors` to a verdict on a C kernel."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.layout.dtypes import DType
from primd.engine.limits import DEFAULT_LIMITS
from primd.engine.reference.layouts import logical
from primd.engine.workbench.vectors import generate
from primd.engine.workbench.verify import verify
from primd.schemas.errors import InvalidArgument
from tests.harness import create
from tests.servers import ROOT
from tests.service.commands import invoke

KERNEL = ROOT / "examples/leaky_relu.c"


@pytest.fixture
def command(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, status=0):
        url = ["--url", server.url] * (not text.startswith("vectors"))
        done = invoke(*text.split(), *url, status=status)
        return done.stdout if "--json" in text else done.output

    return run


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_a_planted_tail_bug_is_found(command):
    command("vectors --eltwise --alg=relu --alpha=0.25 3x37 -o v")

    def verdict(*flags, status):
        subprocess.run(["cc", *flags, KERNEL, "-o", "kernel"], check=True)
        subprocess.run(["./kernel", "v/inputs/src.bin", "out.bin"], check=True)
        return json.loads(command("verify v actual.dst=out.bin --json", status))["outputs"]["dst"]

    wrong = [x["index"] for x in verdict(status=1)["worst"]]
    assert [2, 36] in wrong and {column for _, column in wrong} == {36}
    assert verdict("-DFIXED", status=0)["mismatches"] == 0


@pytest.mark.parametrize(
    "text",
    [
        "--eltwise --alg=relu 17",
        "--eltwise --alg=log --dt=bf16 3x100",
        "--binary --alg=div --stag=aBx8b:abx 2x3x5x7:1x3x1x1",
        "--reorder --sdt=f32 --ddt=s4 5x30",
        "--reorder --sdt=s32 --ddt=u8 --attr-scales=src:per_dim_1 9x11",
        "--matmul --dt=u8:s8:s8 --attr-scales=dst:common --attr-post-ops=sum+relu 5x70:70x9",
        "--conv --dir=BWD_WB ic3oc5ih6kh3",
        "--bnorm --flags=GCH ic5ih3",
        "--rnn --alg=VANILLA_LSTM t3mb2sic5",
    ],
)
def test_vectors_can_be_judged_and_show_a_dropped_tail(engine, text):
    problem = describe({"problem": text})
    vectors = generate(problem, DEFAULT_LIMITS, 0, finite=False)
    outputs = create(engine, problem.document).execute(vectors.inputs).outputs
    for results in (outputs, vectors.expected):
        actual = {f"actual.{name}": x for name, x in results.items()}
        assert all(x.is_right for x in verify(problem, vectors.inputs | actual, {}).values())
    for name, md in problem.outputs.items():
        found, wanted = (logical(md, x[name]).astype("f8") for x in (outputs, vectors.expected))
        tolerance = logical(replace(md, dtype=DType.f64), vectors.tolerances[name])
        assert np.isclose(found, wanted, 0, tolerance, equal_nan=True).all()
        assert abs(wanted.flat[-1]) > tolerance.flat[-1]


def test_edge_values_and_seeds():
    problem = describe({"problem": "--eltwise --alg=clip --alpha=-7 --beta=9 200"})
    src, again, other, finite = (
        generate(problem, DEFAULT_LIMITS, seed, finite=is_finite).inputs["src"]
        for seed, is_finite in ((0, False), (0, False), (1, False), (0, True))
    )
    assert src.tobytes() == again.tobytes() != other.tobytes()
    assert {np.inf, -np.inf, -7, 9, 2.0**-149} <= set(src.tolist()) and np.isnan(src).any()
    assert np.signbit(src[src == 0]).any() and np.abs(finite).max() == 1e4


def test_names_stay_inside_the_folder_and_both_forms_agree(command, tmp_path):
    step = {"kind": "eltwise", "alg": "abs", "args": {"src": "../x", "dst": "y"}}
    spec = {"kind": "graph", "inputs": {"../x": ["n"]}, "steps": [step], "outputs": ["y"]}
    (tmp_path / "g.json").write_text(json.dumps(spec))
    for _ in range(2):
        command("vectors g.json --dim n=5 -o a/v")
    (entry,) = json.loads((tmp_path / "a/v/manifest.json").read_text())["inputs"]
    assert (entry["name"], entry["bin"]) == ("../x", "inputs/..%2Fx.bin")
    assert np.load(f"a/v/{entry['npy']}").tobytes() == Path("a/v", entry["bin"]).read_bytes()
    assert "y: right" in command("verify a/v actual.y=a/v/expected/y.npy")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("verify v actual.dst=short.bin", "has 3 bytes, but dst is FP32"),
        ("verify v dst=v/expected/dst.bin", "actual.dst"),
        ("verify absent actual.dst=short.bin", "no file or folder 'absent'"),
        ("verify mine actual.dst=short.bin", "no manifest of vectors"),
        ("vectors --eltwise 5 -o mine", "has other files"),
        ("vectors --eltwise --alg=relu,exp 5 -o w", "lists 2 problems"),
    ],
)
def test_refusals_name_the_cause(command, tmp_path, text, words):
    command("vectors --eltwise 5 -o v")
    (tmp_path / "short.bin").write_bytes(b"abc")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/manifest.json").write_text("{}")
    with pytest.raises(InvalidArgument, match=words):
        command(text)
    assert (tmp_path / "mine/manifest.json").read_text() == "{}"


@pytest.mark.parametrize(
    "text",
    [
        "--matmul --dt=u8:s8:s8 8x64:64x16",
        "--matmul --dt=u8:s8:s8 --attr-scales=src:common 8x64:64x16",
        "--conv --dt=u8:s8:u8 mb1ic512oc16ih6kh3",
        "--conv --dt=s8:s8:u8 --attr-scales=dst:common mb1ic16oc16ih6kh3",
    ],
)
def test_most_8_bit_results_do_not_saturate(text):
    dst = generate(describe({"problem": text}), DEFAULT_LIMITS, 0, finite=False).expected["dst"]
    assert len(np.unique(dst)) > 40 and (dst == np.iinfo(dst.dtype).max).mean() < 0.25


def test_padding_that_is_not_zero_is_named(command):
    command("vectors --eltwise --alg=log --tag=aBx16b 1x19x3 -o v")
    spoiled = np.load("v/expected/dst.npy")
    spoiled[0, 1, :, 3:] = 7
    np.save("y.npy", spoiled)
    text = command("verify v actual.dst=y.npy", status=1)
    assert text.startswith("dst: 39 elements of block padding are not zero") and "index" not in text


def test_f8_results_and_outputs_that_are_left_out(command):
    command("vectors --lnorm --dir=FWD_D --dt=f32:f8_e5m2 3x37 -o v")
    text = command("verify v/manifest.json actual.dst=v/expected/dst.npy")
    assert "dst: right" in text and "not judged: mean, variance" in text
    command("vectors --eltwise 5 -o v")
    assert sorted(path.name for path in Path("v/expected").iterdir()) == ["dst.bin", "dst.npy"]
