"""The server that `primd.Client()` starts: `python -m primd.service SOCKET FOLDER PARENT_PID`."""

import os
import select
import shutil
import socket
import sys
import threading
from pathlib import Path


def _leave_with_parent(folder: Path, parent: int) -> None:
    # Standard input ends when the parent does, unless a fork of the parent holds it open too.
    while os.getppid() == parent:
        input_ended, _, _ = select.select([sys.stdin], [], [], 0.25)
        if input_ended:
            break
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def main() -> None:
    listener, folder = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
    parent = int(sys.argv[3])
    threading.Thread(target=_leave_with_parent, args=(folder, parent), daemon=True).start()
    if not os.environ.get("PRIMD_DATA_DIR"):
        os.environ["PRIMD_DATA_DIR"] = str(folder / "data")
    from primd.service.cli.serve import serve_or_explain

    serve_or_explain({}, [], listener)


if __name__ == "__main__":
    main()
