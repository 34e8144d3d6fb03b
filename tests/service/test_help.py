"""What the commands and the server say of themselves. Libraries write most of it."""

import re

import pytest

from primd.service.cli import app
from tests.service.commands import invoke

COMMANDS = [command.name for command in app.registered_commands]


def help_of(*command):
    return re.sub(r"\x1b\[[\d;]*m", "", invoke(*command, "--help").output)


def test_the_help_lists_the_commands():
    assert set(COMMANDS) <= set(help_of().split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    assert re.search(rf"Usage: \S+ {command} ", help_of(command))


def test_a_missing_argument_is_named():
    assert "Missing argument" in invoke("run", status=2).output


def test_the_api_docs_have_their_document_and_assets(http):
    assert "post" in http.get("/openapi.json").json()["paths"]["/v1/execute"]
    assets = re.findall(r'(?:src|href)="(/[^"]+)"', http.get("/docs").text)
    assert assets and all(http.get(asset).is_success for asset in assets)
