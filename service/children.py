"""What a child process that runs primd needs. The client imports this, so it stays light."""

import os
from pathlib import Path


def child_environment() -> dict[str, str]:
    """The child must import this same primd, which the caller may have found by its own path."""
    search = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(search)}
