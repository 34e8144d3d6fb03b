"""Real `primd` processes on loopback, and clients, with none of the user's settings."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import httpx

import primd

ROOT = Path(__file__).parents[1]
CACHE_DIR = ROOT / ".pytest_cache" / "compiled"
PRIMD = [sys.executable, "-c", "from primd.service.cli import main; main()"]


def environment(**settings):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PRIMD_")}
    clean.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of many starts compiles every module
    chosen = {"cache_dir": CACHE_DIR, **settings}
    return clean | {f"PRIMD_{name.upper()}": str(value) for name, value in chosen.items()}


def run_primd(*arguments, cwd=None, timeout=120, **settings):
    """Runs the command to its end, in a process of its own."""
    return subprocess.run(
        [*PRIMD, *arguments],
        cwd=cwd,
        env=environment(**{"port": 0, **settings}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def local_client(kind, settings=None, **options):
    """An embedded or in-process client, which takes its settings from the environment."""
    with mock.patch.dict(os.environ, environment(**settings or {}), clear=True):
        return kind(**options)


class Server:
    def __init__(self, folder, *files, preexec_fn=None, **settings):
        folder.mkdir(exist_ok=True)
        self.data_dir = Path(settings.setdefault("data_dir", folder / "data"))
        self.stdout, self.stderr = folder / "stdout", folder / "stderr"
        with self.stdout.open("w") as out, self.stderr.open("w") as err:
            self.process = subprocess.Popen(
                [*PRIMD, "serve", *files],
                env=environment(**{"port": 0, **settings}),
                stdout=out,
                stderr=err,
                preexec_fn=preexec_fn,
            )
        deadline = time.monotonic() + 600
        while not (ready := re.search(r"ready at (https?://\S+:(\d+))", self.stderr.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(self.stderr.read_text())
            time.sleep(0.02)
        self.url, self.port = ready[1], int(ready[2])
        grpc = re.search(r"serves gRPC at (\S+)", self.stderr.read_text())
        self.grpc = grpc and grpc[1]

    def http(self, **options):
        return httpx.Client(base_url=self.url, timeout=120, trust_env=False, **options)

    def client(self, **options):
        return primd.Client(self.url, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.kill()
        assert kind or "Traceback" not in self.stderr.read_text(), self.stderr.read_text()
