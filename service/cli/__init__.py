"""The `primd` command."""

import sys
from typing import Annotated

import typer

import primd
from schemas.errors import Refusal
from service.cli import load, run, serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("serve")(serve.command)
app.command("run")(run.command)
app.command("load")(load.command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """oneDNN's programming model as a service."""
    if version:
        print(primd.__version__)
        raise typer.Exit


def main() -> None:
    try:
        app()
    except (primd.Error, Refusal) as error:
        sys.exit(f"primd: {error}")
    except OSError as error:
        sys.exit(
            f"primd: {error.filename}: {error.strerror}" if error.filename else f"primd: {error}"
        )
