"""`primd serve`, whose flags are the settings."""

import inspect
import signal
import socket
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from primd.schemas.errors import Refusal, printable
from primd.service.settings import Settings, first_error


def command(files: list[Path] | None, **flags: str | bool | None) -> None:
    """Serve HTTP. Each flag is also a variable: --cache-dir is PRIMD_CACHE_DIR."""
    serve_or_explain(
        {name: value for name, value in flags.items() if value is not None}, files or []
    )


def serve_or_explain(
    flags: dict[str, Any], files: list[Path], listener: socket.socket | None = None
) -> None:
    # Process 1 ignores a signal that has no handler. uvicorn also calls this, once it has drained.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        settings = Settings(**flags)
        from primd.service.server import serve  # late, because Numba takes a second to load

        serve(settings, listener, files)
    except ValidationError as error:
        name, reason = first_error(error)
        sys.exit(f"primd: --{name.replace('_', '-')} or PRIMD_{name.upper()}: {reason}")
    except (ValueError, OSError, Refusal) as error:
        sys.exit(f"primd: {printable(str(error))}")


def _flag(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    default = str(field.default) if isinstance(field.default, int | float | str) else False
    option = typer.Option(help=field.description, show_default=default, metavar="VALUE")
    annotation: Any = Annotated[str | None, option]
    if field.annotation is bool:
        annotation = Annotated[bool | None, typer.Option(help=field.description)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_FILES_HELP = "ONNX files to serve, each under its stem. They are not stored."
_FILES = inspect.Parameter(
    "files",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        list[Path] | None,
        typer.Argument(metavar="[MODEL.onnx]...", help=_FILES_HELP, show_default=False),
    ],
)
_FLAGS = [_FILES, *map(_flag, Settings.model_fields)]
command.__signature__ = inspect.Signature(_FLAGS)  # type: ignore[attr-defined]
command.__annotations__ = {flag.name: flag.annotation for flag in _FLAGS}
