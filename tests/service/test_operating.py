"""TLS, the inference key, and the logs."""

import json
import os
import re
import ssl
import time

import httpx
import numpy as np
import pytest
import tritonclient.grpc as triton
import trustme
from tritonclient.utils import InferenceServerException

import primd
from tests.onnx_models import X, dense, saved
from tests.servers import Server, run_primd
from tests.service.stateful import counter
from tests.service.triton_inputs import triton_inputs
from tests.service.wire import RELU, metric, refused
from tests.waiting import eventually

CALLER = {"authorization": "Bearer caller"}


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA()
    own = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca")
    own.cert_chain_pems[0].write_to_path(folder / "cert")
    own.private_key_pem.write_to_path(folder / "key")
    own.private_key_and_cert_chain_pem.write_to_path(folder / "both")
    authority.private_key_pem.write_to_path(folder / "other")
    return folder


@pytest.fixture(scope="module")
def server(pems):
    settings = {"api_key": "owner\n", "inference_key": "caller", "access_log": True, "grpc_port": 0}
    with Server(pems, tls_cert=pems / "cert", tls_key=pems / "key", **settings) as running:
        yield running


@pytest.fixture
def owner(server, pems, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(pems / "ca"))
    with server.client(api_key="owner") as client:
        client.load("dense", saved(dense(), pems / "m.onnx"), max_batch=4)
        yield client


def secure_http(server, pems, **options):
    return server.http(verify=ssl.create_default_context(cafile=pems / "ca"), **options)


def secure_grpc(server, pems):
    return triton.InferenceServerClient(server.grpc, ssl=True, root_certificates=pems / "ca")


def test_both_ports_speak_only_tls(server, pems, owner):
    large = np.resize(X, (20_000, 64))
    expected = owner.model("dense")(x=large)["y"]
    with secure_grpc(server, pems) as client:
        found = client.infer("dense", triton_inputs(x=large), headers=CALLER).as_numpy("y")
    assert server.url.startswith("https:") and found.tobytes() == expected.tobytes()
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{server.port}/v2", trust_env=False)
    with (
        triton.InferenceServerClient(server.grpc) as plain,
        pytest.raises(InferenceServerException),
    ):
        plain.is_server_live()
    done = run_primd("load", "dense", "--url", server.url, "--duration", "0.1", api_key="caller")
    assert done.returncode == 0, done.stderr


def test_a_client_that_does_not_trust_the_certificate_is_told_what_to_do(server):
    with server.client() as client, pytest.raises(primd.Error, match="SSL_CERT_FILE"):
        client.info()


def test_one_file_may_hold_the_certificate_and_its_key(pems, tmp_path):
    with (
        Server(tmp_path, tls_cert=pems / "both", grpc_port=0) as own,
        secure_http(own, pems) as http,
    ):
        assert http.get("/v2").is_success
        with secure_grpc(own, pems) as client:
            assert client.is_server_ready()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tls-cert cert --tls-key other", "is not the key"),
        ("--tls-cert cert", "both in PEM"),
        ("--tls-key key", "needs --tls-cert"),
        ("--tls-cert absent", "--tls-cert"),
        ("--inference-key a", "needs --api-key"),
        ("--inference-key a --api-key a", "equals the API key"),
    ],
)
def test_settings_that_would_not_protect_are_refused(pems, flags, words):
    done = run_primd("serve", *flags.split(), cwd=pems, timeout=60)
    assert done.returncode == 1 and words in done.stderr


def test_the_inference_key_calls(server, owner):
    id = owner.create({**RELU, "src": [1]}).id
    owner.load("counter", counter())
    with server.client(api_key="caller") as client:
        assert client.primitive(id)(src=[2.0])["dst"] == 2
        assert client.model("dense", 1)(x=X)["y"].shape == (3, 48)
        with client.model("counter").sequence() as sequence:
            assert sequence(x=[1.0], at=[0])["y"] == 1
    assert owner.info()["sequences"]["count"] == 0


def test_the_inference_key_does_nothing_else(server, pems, owner):
    allowed = set()
    with secure_http(server, pems, headers=CALLER) as http:
        for route, methods in http.get("/openapi.json").json()["paths"].items():
            for method in methods:
                if http.request(method, re.sub(r"\{\w+}", "1", route)).status_code != 403:
                    allowed.add(f"{method} {route.replace('/versions/{version}', '')}")
        refused(http.post("/v1/execute"), 403, words="can only call")
    assert allowed == {
        *("get /v2", "get /v2/health/live", "get /v2/health/ready", "get /v2/models/{id}"),
        *("get /v2/models/{id}/ready", "get /v2/models/{id}/config", "post /v2/models/{id}/infer"),
        *("get /v1/models/{name}", "post /v1/models/{name}/execute"),
        *("get /v1/primitives/{id}", "post /v1/primitives/{id}/execute"),
        "delete /v1/models/{name}/sequences/{sequence_id}",
        "delete /v1/primitives/{id}/sequences/{sequence_id}",
    }


def test_grpc_has_the_same_keys(server, pems, owner):
    with secure_grpc(server, pems) as client:
        assert client.is_server_ready() and client.is_model_ready("dense", headers=CALLER)
        for headers in (None, {"authorization": "Bearer wrong"}):
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                client.infer("dense", triton_inputs(x=X), headers=headers)
        with pytest.raises(InferenceServerException, match="PERMISSION_DENIED"):
            client.get_model_repository_index(headers=CALLER)
        assert client.get_inference_statistics(
            headers={"authorization": "Bearer owner"}
        ).model_stats
        errors = []
        client.start_stream(lambda result, error: errors.append(str(error)))
        eventually(lambda: errors and "UNAUTHENTICATED" in errors[0])


def test_the_access_log_has_a_line_for_each_request(server, pems, owner):
    def line(id):
        eventually(lambda: f'"{id}"' in server.stdout.read_text())
        entries = map(json.loads, server.stdout.read_text().splitlines())
        (found,) = [x for x in entries if x["request_id"] == id]
        return found

    with secure_http(server, pems, headers=CALLER) as http:
        body = {"inputs": [{"name": "x", "data": X.tolist()}]}
        reply = http.post("/v2/models/dense/infer", json=body)
        http.get("/v1/models/%1B[2J%0A%C2%9B", headers={"x-request-id": "mine"})
    expected = {"status": 200, "model": "dense", "version": "1", "batch_size": 1}
    expected |= {"client": "127.0.0.1", "method": "POST", "sent_bytes": len(reply.content)}
    assert line(reply.headers["x-request-id"]).items() >= expected.items()
    assert (line("mine")["code"], line("mine")["path"]) == ("not_found", "/v1/models/\x1b[2J\n\x9b")
    with secure_grpc(server, pems) as client:
        client.infer("dense", triton_inputs(x=X), headers=CALLER | {"x-request-id": "remote"})
    assert (
        line("remote").items() >= {"method": "gRPC", "client": "127.0.0.1", "status": 200}.items()
    )
    logs = server.stdout.read_text() + server.stderr.read_text()
    assert logs.isascii() and "\x1b" not in logs and "caller" not in logs


def test_refusals_are_logged_at_a_bounded_rate(tmp_path):
    with Server(tmp_path) as own, own.http() as http:
        start = time.monotonic()
        for _ in range(300):
            http.get("/v1/models/%1Bx", headers={"x-request-id": "r1"})
        seconds = time.monotonic() - start
        own.process.terminate()
        own.process.wait()
    log = own.stderr.read_text()
    logged = log.count(
        "refused GET /v1/models/\\x1bx from 127.0.0.1 (request r1) with 404 not_found"
    )
    assert 20 <= logged <= 21 + seconds and not own.stdout.read_text()
    assert logged + sum(map(int, re.findall(r"refused (\d+) more", log))) == 300


def test_a_log_that_nobody_reads_holds_up_no_request(tmp_path):
    os.mkfifo(tmp_path / "stdout")
    unread = os.open(tmp_path / "stdout", os.O_RDONLY | os.O_NONBLOCK)
    with Server(tmp_path, access_log=True) as own, own.http() as http:
        for _ in range(500):  # over twice what a pipe holds
            http.get("/" + "x" * 300, timeout=10)
        assert metric(http, 'primd_requests_total{.*status="404"}') == 500
        own.process.terminate()
        assert own.process.wait(20) == 0
    os.close(unread)
