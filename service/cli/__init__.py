"""The `primd` command."""

import sys
from typing import Annotated

import typer

import primd
from schemas.errors import Refusal
from service.cli import load, log, run, serve, workbench

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("serve")(serve.command)
app.command("log")(log.command)
for _name, _command in {
    "run": run.command,
    "explain": workbench.explain,
    "bench": workbench.bench,
    "compare": workbench.compare,
    "verify": workbench.verify,
    "load": load.command,
}.items():  # a problem string's own options are part of SPEC
    app.command(_name, context_settings={"ignore_unknown_options": True})(_command)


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
