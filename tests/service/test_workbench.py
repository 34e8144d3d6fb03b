import json

import numpy as np
import pytest

from tests.engine.test_notation import PASTED
from tests.service.test_clients import command
from tests.service.wire import RELU

PROBLEM = "--conv --attr-post-ops=add:f32:1,add:f32:3,add:f32:14 ic3oc8ih9kh3"


@pytest.fixture
def primd_(server, tmp_path):
    def run(name, *arguments, status=0):
        done = command(name, *arguments, "--url", server.url, cwd=tmp_path)
        assert done.returncode == status, done.stderr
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
