"""The engine as a guest in someone else's process: its settings, forks and exit."""

import os
import subprocess
import sys
from pathlib import Path

from tests.servers import CACHE_DIR

FORKS = 4 * int(os.environ.get("PROPERTY_SCALE", "1"))


def test_an_application_closes_forks_and_exits_quietly():
    command = [sys.executable, "-m", "tests.engine.hosting", str(CACHE_DIR), str(FORKS)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=100 * FORKS)
    assert (done.stderr, done.returncode) == ("", 0)
    assert done.stdout.split()[-1] == "leaving"
