"""The engine as a guest in someone else's process: its settings, forks and exit."""

import os
import subprocess
import sys

from tests.servers import CACHE_DIR, ROOT

FORKS = 4 * int(os.environ.get("PROPERTY_SCALE", "1"))


def test_shape_rules_load_without_numba():
    code = "import sys, primd.engine.importers.steps, primd.engine.ops; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "primd.engine.ops.matmul" in modules and "numba" not in modules


def test_an_application_closes_forks_and_exits_quietly():
    command = [sys.executable, "-m", "tests.engine.hosting", str(CACHE_DIR), str(FORKS)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100 * FORKS)
    assert (done.stderr, done.returncode) == ("", 0)
    assert done.stdout.split()[-1] == "leaving"
