"""Verdicts on a user's own results."""

import json

import numpy as np

from tests.service.wire import RELU


def test_verify_gives_logical_coordinates(cli, tmp_path):
    x = np.random.default_rng(0).standard_normal((1, 3, 4, 5), "f4")
    y = np.maximum(x, 0).transpose(0, 2, 3, 1).copy()
    np.save(tmp_path / "x.npy", x)
    arguments = (json.dumps({**RELU, "dst": {"tag": "nhwc"}}), "src=x.npy", "actual.dst=y.npy")
    np.save(tmp_path / "y.npy", y)
    assert "dst: right" in cli("verify", *arguments)
    y[0, 3, 4, 1] = np.nan
    np.save(tmp_path / "y.npy", y)
    verdict = cli("verify", *arguments, "--json", status=1)["outputs"]["dst"]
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


def test_what_cannot_be_judged_is_not_called_right(client, cli, tmp_path):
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
    text = cli("verify", json.dumps(spec), "src=x.npy", "actual.dst=y.npy", status=1)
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
