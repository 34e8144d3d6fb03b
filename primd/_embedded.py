"""A private server in a child process, which ends when it is stopped or when this process does."""

import errno
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import weakref

from primd.service.children import child_environment


class EmbeddedServer:
    def __init__(self) -> None:
        short = len(tempfile.gettempdir()) < 70  # a socket's path has room for about 100 bytes
        folder = tempfile.mkdtemp(prefix="primd-", dir=None if short else "/tmp")
        self.socket = os.path.join(folder, "socket")
        environment = {**child_environment(), "PRIMD_API_KEY": "", "PRIMD_INFERENCE_KEY": ""}
        self._owner = os.getpid()
        # The socket listens before the child starts, so the first request just waits for it.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.socket)
            listener.listen(1024)
            arguments = [str(listener.fileno()), folder, str(self._owner)]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "primd.service", *arguments],
                stdin=subprocess.PIPE,  # the child leaves when this closes
                pass_fds=[listener.fileno()],
                env=environment,
                start_new_session=True,  # Ctrl-C is for the caller to handle
            )
        self.stop = weakref.finalize(self, _stop, self.process, folder, self._owner)

    def why_ended(self) -> str | None:
        """An error's message, or None while the server runs."""
        if os.getpid() == self._owner:
            if (status := self.process.poll()) is None:
                return None
            return f"the embedded server ended with status {status}; see its message on stderr"
        if self._listens():  # only its parent can ask for a process's status
            return None
        return (
            f"the embedded server of process {self._owner} has ended; "
            "keep that process and its client open, or make a new client in this one"
        )

    def _listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return probe.connect_ex(self.socket) not in (errno.ENOENT, errno.ECONNREFUSED)


def _stop(process: "subprocess.Popen[bytes]", folder: str, owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the client does not own the server
        return
    process.kill()
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)
