"""Progress bars. They go to standard error, and only if that is a terminal."""

from typing import Any

from rich.console import Console
from rich.progress import Progress, ProgressColumn


def progress_display(*columns: str | ProgressColumn, **options: Any) -> Progress:
    console = Console(stderr=True, soft_wrap=True)
    return Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, **options
    )
