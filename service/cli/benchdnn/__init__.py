"""`primd benchdnn`: benchdnn's command line, its status lines and its exit code."""

from typing import Annotated

import typer

Words = Annotated[
    list[str], typer.Argument(metavar="ARGS", help="As in --conv --mode=P --mb=2 --batch=FILE.")
]


def command(arguments: Words) -> None:
    """Run benchdnn's command line on primd, in this process. Exits with 1 if any case fails."""
    from primd.service.cli.benchdnn.runner import run  # late, because Numba takes a second to load

    raise typer.Exit(run(arguments))
