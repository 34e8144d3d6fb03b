import pytest
from pydantic import ValidationError

from primd.service.keys import Keys
from primd.service.settings import Settings
from tests.servers import Server
from tests.service.wire import refused


def test_only_the_whole_key_is_taken(tmp_path):
    with Server(tmp_path, api_key="sesame") as server, server.http() as http:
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
