from tests.servers import Server
from tests.service.wire import refused


def test_only_the_whole_key_is_taken(tmp_path):
    with Server(tmp_path, api_key="sesame") as server, server.http() as http:
        for header in ("Bearer", "Bearer sesam", "Bearer sesame2", "Bearer SESAME"):
            refused(http.get("/v1/info", headers={"Authorization": header}), 401)
        assert http.get("/v1/info", headers={"Authorization": "bearer sesame"}).status_code == 200
