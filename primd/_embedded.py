"""A private server in a child process, which ends when it is stopped or when this process does."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path


class EmbeddedServer:
    def __init__(self) -> None:
        short = len(tempfile.gettempdir()) < 70  # a socket's path has room for about 100 bytes
        folder = tempfile.mkdtemp(prefix="primd-", dir=None if short else "/tmp")
        self.socket = os.path.join(folder, "socket")
        # Ours first: the caller's path may have a `schemas` or a `service` of its own.
        search = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(search), "PRIMD_API_KEY": ""}
        # The socket listens before the child starts, so the first request just waits for it.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.socket)
            listener.listen(1024)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "service", str(listener.fileno()), folder],
                stdin=subprocess.PIPE,  # the child leaves when this closes
                pass_fds=[listener.fileno()],
                env=environment,
                start_new_session=True,  # Ctrl-C is for the caller to handle
            )
        self.stop = weakref.finalize(self, _stop, self.process, folder, os.getpid())


def _stop(process: "subprocess.Popen[bytes]", folder: str, owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the client does not own the server
        return
    process.kill()
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)
