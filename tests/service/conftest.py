import json

import pytest

from tests.service.browser import api, browser, keyed, page  # noqa: F401  (the page's fixtures)
from tests.service.commands import invoke


@pytest.fixture
def cli(server, tmp_path, monkeypatch):
    """Runs a command against the server, in `tmp_path`. Gives what it prints, parsed if JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        printed = invoke(*words, "--url", server.url, status=status).stdout
        return json.loads(printed) if "--json" in words else printed

    return run
