"""The API key."""

import pytest

from tests.servers import Server
from tests.service.wire import SMALL, refused


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("key"), api_key="sesame") as running:
        yield running


def test_the_key_guards_all_but_the_docs_and_health(server, http):
    assert server.url.startswith("http://127.0.0.1:")
    for path in ("/docs", "/openapi.json", "/v2/health/live", "/docs/assets/swagger-ui.css"):
        assert http.get(path).is_success
    for key in (b"", b"Bearer wrong", b"Basic sesame", b"Bearer s\xe9same"):
        for path in ("/v1/info", "/metrics", "/v2", "/v1/nothing"):
            refused(http.get(path, headers={"Authorization": key}), 401)
    refused(http.post("/v1/execute", json=SMALL), 401)
    with server.client(api_key="sesame") as client:
        assert client.info()["limits"]["max_body_bytes"] == 1 << 30


def test_only_the_whole_key_is_taken(http):
    for header in ("Bearer", "Bearer sesam", "Bearer sesame2", "Bearer SESAME"):
        refused(http.get("/v1/info", headers={"Authorization": header}), 401)
    assert http.get("/v1/info", headers={"Authorization": "bearer sesame"}).status_code == 200
