"""The embedded server that `primd.Client()` starts: `python -P -m service SOCKET_FD FOLDER`."""

import os
import shutil
import socket
import sys
import threading
from pathlib import Path


def _leave_with_parent(folder: Path) -> None:
    while os.read(0, 1):  # the parent holds the other end open for as long as it lives
        pass
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def main() -> None:
    listener, folder = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
    threading.Thread(target=_leave_with_parent, args=(folder,), daemon=True).start()
    if not os.environ.get("PRIMD_DATA_DIR"):
        os.environ["PRIMD_DATA_DIR"] = str(folder / "data")
    from service.cli.serve import serve_or_explain

    serve_or_explain({}, listener)


if __name__ == "__main__":
    main()
