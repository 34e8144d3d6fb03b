"""The `primd` command."""

import sys
from typing import Annotated

import typer

import primd
from primd.schemas.errors import Refusal, printable
from primd.service.cli import (
    bench,
    benchdnn,
    compare,
    explain,
    load,
    log,
    models,
    run,
    serve,
    vectors,
    verify,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("serve")(serve.command)
app.add_typer(models.app, name="models")
app.command("log")(log.command)
_with_spec = {"ignore_unknown_options": True}  # a problem string's own options are part of SPEC
app.command("run", context_settings=_with_spec)(run.command)
app.command("explain", context_settings=_with_spec)(explain.command)
app.command("bench", context_settings=_with_spec)(bench.command)
app.command("compare", context_settings=_with_spec)(compare.command)
app.command("verify", context_settings=_with_spec)(verify.command)
app.command("vectors", context_settings=_with_spec)(vectors.command)
app.command("benchdnn", context_settings=_with_spec)(benchdnn.command)
app.command("load", context_settings=_with_spec)(load.command)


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
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _fail(cause: str) -> None:
    sys.exit(f"primd: {printable(cause)}")
