"""Which web pages may call the server, and what a user's names can do to a terminal."""

import json

import pytest

from primd.schemas.errors import Forbidden
from primd.service.http.origins import Origins
from primd.service.settings import Settings
from tests.servers import Server, run_primd
from tests.service.wire import RELU, SMALL, X, npy, refused

APP = "https://app.example"


@pytest.mark.parametrize(
    ("settings", "origin", "host", "allowed"),
    [
        ({}, "http://127.0.0.1:8000", "127.0.0.1:8000", True),
        ({}, "http://localhost:8000", "127.0.0.1:8000", True),
        ({}, "http://[::1]:8000", "[::1]:8000", True),
        ({}, "http://localhost:3000", "localhost:8000", False),
        ({}, "http://rebound.example:8000", "rebound.example:8000", False),
        ({}, "http://127.0.0.1.example:8000", "127.0.0.1:8000", False),
        ({}, "null", "localhost", False),
        ({}, "http://[", "localhost", False),
        ({"api_key": "k"}, "https://primd.example", "primd.example", True),
        ({"host": "0.0.0.0"}, "http://primd.example:8000", "primd.example:8000", True),
        ({"host": "0.0.0.0"}, APP, "primd.example", False),
        ({"allowed_origins": "http://a.example, HTTPS://App.example:443/"}, APP, "localhost", True),
        ({"allowed_origins": "*"}, APP, "localhost", True),
    ],
)
def test_a_servers_own_origins(settings, origin, host, allowed):
    try:
        Origins(Settings(**settings)).check({"origin": origin, "host": host})
    except Forbidden:
        assert not allowed
    else:
        assert allowed


def test_behind_a_proxy_a_browser_vouches_for_the_same_origin_only():
    origins, headers = Origins(Settings(api_key="k")), {"origin": APP, "host": "replica:8000"}
    origins.check({**headers, "sec-fetch-site": "same-origin"})
    for site in ("same-site", "cross-site", "none"):
        with pytest.raises(Forbidden):
            origins.check({**headers, "sec-fetch-site": site})


def test_a_listed_origin_must_be_one():
    with pytest.raises(ValueError, match=r"https://app\.example"):
        Settings(allowed_origins="app.example")


def test_another_site_is_refused_on_every_route(http):
    for method, path in (("POST", "/v1/execute"), ("POST", "/v1/tensors"), ("GET", "/v1/info")):
        reply = http.request(method, path, json=SMALL, headers={"Origin": APP})
        refused(reply, 403, words="PRIMD_ALLOWED_ORIGINS")
        assert reply.json()["code"] == "forbidden"
        assert "access-control-allow-origin" not in reply.headers


def test_a_listed_site_gets_cors(tmp_path):
    with Server(tmp_path, allowed_origins=APP, api_key="k") as server, server.http() as http:
        asking = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization",
        }
        preflight = http.options("/v1/execute", headers={"Origin": APP, **asking})
        assert preflight.headers["access-control-allow-headers"] == "authorization"
        refused(http.options("/v1/execute", headers={"Origin": f"{APP}.net", **asking}), 403)
        for key, status in (("k", 200), ("wrong", 401)):
            headers = {"Origin": APP, "Authorization": f"Bearer {key}"}
            reply = http.post("/v1/execute", json=SMALL, headers=headers)
            assert reply.status_code == status
            assert reply.headers["access-control-allow-origin"] == APP
        assert "inference-header" in reply.headers["access-control-expose-headers"]


def test_escape_codes_in_names_stay_text(server, http, tmp_path):
    name = "\x1b[2J\x9b\u202e"
    assert http.post("/v1/primitives", json={**RELU, name: 1}).json()["error"].isprintable()
    step = {**RELU, "args": {"src": "x", "dst": name}}
    graph = json.dumps({"kind": "graph", "steps": [step], "outputs": [name]})
    (tmp_path / "x.npy").write_bytes(npy(X))
    for arguments in (
        ("explain", json.dumps({**RELU, name: 1})),
        ("run", graph, "x=x.npy"),
        ("run", graph, f"x={name}.npy"),
    ):
        done = run_primd(*arguments, "--url", server.url, cwd=tmp_path)
        shown = done.stdout + done.stderr
        assert "\\x1b[2J" in shown and shown.replace("\n", "").isprintable(), shown
