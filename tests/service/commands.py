"""The command line, run in this process."""

from typer.testing import CliRunner

from primd.service.cli import app


def invoke(*words, status=0):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done
