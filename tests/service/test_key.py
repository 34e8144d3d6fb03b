"""The API key."""

import pytest
from pydantic import ValidationError

from primd.service.keys import Keys
from primd.service.settings import Settings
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


@pytest.mark.parametrize(("api_key", "inference_key"), [("a\n", "a"), ("a", " a\r\n")])
def test_keys_that_differ_only_in_outer_space_are_equal(api_key, inference_key):
    with pytest.raises(ValidationError, match="equals the API key"):
        Settings(api_key=api_key, inference_key=inference_key)


@pytest.mark.parametrize("key", ["voil\xe0", "\xc5"])  # in UTF-8, they end in 0xA0 and 0x85
def test_a_key_may_end_in_any_letter(key):
    header = f"Bearer {key}".encode().decode("latin-1")
    Keys(Settings(api_key=key)).check(header, is_inference=False)
