"""`primd load`, on a model and on a spec."""

import json

import numpy as np
import pytest

from tests.onnx_models import encoder, ids, saved
from tests.servers import run_primd


@pytest.fixture(scope="module")
def load(server, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    client.load("loaded", saved(encoder(), folder / "m.onnx"), max_batch=8)
    np.save(folder / "ids.npy", ids(2))

    options = "--url", server.url, "--duration", "0.3"
    return lambda *words: run_primd("load", *words, *options, cwd=folder)


def test_a_model_is_loaded_at_each_concurrency(load):
    alone, many = json.loads(
        load("loaded", "--concurrency=1,16", "--dim=length=200", "--json").stdout
    )
    assert (alone["concurrency"], alone["errors"], alone["mean_batch_size"]) == (1, 0, 1)
    assert many["errors"] == 0 and many["mean_batch_size"] > 1
    assert "p99 ms" in load("loaded", "ids=ids.npy", "--concurrency", "1, 2").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["absent"], "there is no model 'absent'"),
        (["loaded", "--dim", "lenght=3"], "length"),
        (["loaded", "x=ids.npy"], "no input 'x'"),
        (["m.onnx"], "primd models load"),
        (["loaded", "--concurrency", "0"], "counts from 1"),
    ],
)
def test_a_mistake_is_named(load, words, cause):
    done = load(*words)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "pace", [["--concurrency", "3"], ["--rate", "40"]], ids=["callers", "rate"]
)
def test_a_spec_is_checked_against_the_reference(server, pace):
    spec = {"kind": "matmul", "src": [64, 64], "weights": [64, 64]}
    options = "--url", server.url, "--duration", "0.5", "--json"
    done = run_primd("load", json.dumps(spec), *options, *pace)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["requests"] > 0 and report["errors"] == 0 and report["p50_ms"] <= report["p99_ms"]
    assert report["checked_by"] == "the float64 reference"
