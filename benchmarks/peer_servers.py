"""A peer's FastAPI application under uvicorn, on loopback."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def served(application: str, **variables: str) -> Iterator[str]:
    """Its URL. Requests wait until it has started."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        options = ["--fd", str(listener.fileno()), "--log-level", "critical", "--no-access-log"]
        command = [sys.executable, "-m", "uvicorn", application, *options]
        descriptors = [listener.fileno()]
        with subprocess.Popen(command, pass_fds=descriptors, env=os.environ | variables) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.kill()
