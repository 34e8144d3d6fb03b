import argparse
import signal
import sys
import tempfile
from pathlib import Path
from shutil import rmtree

from tests import soak
from tests.soak.messages import Failure
from tests.soak.run import run

_MAX_SECONDS = 600
_OVERTIME_SECONDS = 45  # longer than a request may take, whose failure says more


def _interrupt(number, _):
    raise Failure("the run is overdue" if number == signal.SIGALRM else "the run was stopped")


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=soak.__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=_MAX_SECONDS, help="start-up included")
    options = parser.parse_args()
    if not 0 < options.seconds <= _MAX_SECONDS:
        parser.error(f"--seconds must be from 1 to {_MAX_SECONDS}")
    if options.seed < 0:
        parser.error("--seed cannot be negative")
    for number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(number, _interrupt)
    max_seconds = min(4 * options.seconds, _MAX_SECONDS)  # for a slow machine
    signal.alarm(max_seconds + _OVERTIME_SECONDS)
    folder = Path(tempfile.mkdtemp(prefix="primd-soak-"))
    status = run(folder, options.seed, options.seconds, max_seconds)
    if not status:
        rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(main())
