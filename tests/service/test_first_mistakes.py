"""The mistakes that a newcomer makes get a message that says what to do."""

import numpy as np
import pytest

import primd
from tests.onnx_models import dense, model, saved
from tests.servers import Server, run_primd

ROWS = np.ones((2, 4), "f4")


def test_vectors_take_no_url(tmp_path):
    words = ["--eltwise", "5", "-o", str(tmp_path), "--url", "http://127.0.0.1:1"]
    assert "needs no server" in run_primd("vectors", *words).stderr


def test_a_misspelled_tensor_is_named(client):
    with pytest.raises(primd.Error, match="if 'weight' is meant for it"):
        client.execute({"kind": "matmul"}, src=ROWS, weight=ROWS.T)


def test_an_argument_that_needs_a_flag_names_it(client):
    with pytest.raises(primd.Error, match="set use_scale to true"):
        client.execute({"kind": "layer_normalization"}, src=ROWS, scale=ROWS[0])
    g = primd.Graph()
    y = g.step("layer_normalization", src=g.input("x", [2, 4]), shift=ROWS[0])
    with pytest.raises(primd.Error, match="set use_shift to true"):
        client.create(g.spec(y=y))


def test_outputs_go_by_name(client):
    g = primd.Graph()
    y = -g.input("x", [2, 4])
    for unnamed in (y, [y]):
        with pytest.raises(TypeError, match=r"g\.spec\(y=value\)"):
            g.spec(unnamed)
    with pytest.raises(KeyError, match=r"the outputs are \['y'\]"):
        client.execute(g.spec(y=y), x=ROWS)["dst"]


def test_inputs_that_disagree_on_a_dim_are_named(in_process, tmp_path):
    proto = model("(float[n] ids, float[n] mask) => (float[n] y) { y = Mul(ids, mask) }")
    masked = in_process.load("masked", saved(proto, tmp_path / "masked.onnx"))
    with pytest.raises(primd.Error, match="n is 3 in ids, but 2 in mask"):
        masked(ids=np.ones(3, "f4"), mask=np.ones(2, "f4"))


def test_a_models_routes_are_not_mixed_up(http):
    reply = http.post("/v1/models/any/infer", json={})
    assert reply.status_code == 404 and "/v2/models/NAME/infer" in reply.text


def test_a_node_is_not_said_to_be_fused_into_itself(in_process, tmp_path):
    text = "(float[8] x) => (uint8[8] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    in_process.load("quantizer", saved(model(text), tmp_path / "quantizer.onnx"))
    reasons = [x["reason"] for x in in_process.explain({"model": "quantizer"})["dispatch"]]
    assert reasons and all(x.count("DynamicQuantizeLinear") < 2 for x in reasons)


def test_a_port_in_use_is_reported_before_any_model_is_read(server, tmp_path):
    path = saved(dense(), tmp_path / "dense.onnx")
    done = run_primd("serve", str(path), port=server.port, data_dir=tmp_path / "data")
    assert "try another --port" in done.stderr and "primd serves" not in done.stderr


@pytest.mark.system
def test_a_file_that_hides_a_stored_model_says_so(tmp_path):
    path = saved(dense(), tmp_path / "dense.onnx")
    with Server(tmp_path) as first, first.client() as client:
        client.load("dense", path)
    with Server(tmp_path, path) as second:
        assert "hides the stored model dense" in second.stderr.read_text()
