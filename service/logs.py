"""The access log and the log of refusals. A reader that stops holds up no request."""

import json
import os
import queue
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from primd.schemas.errors import printable

_MAX_UNWRITTEN_LINES = 10_000
_REFUSALS_AT_ONCE, _REFUSALS_PER_SECOND = 20, 1


class _Stream:
    """Lines that find no room are dropped, and counted."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.dropped = descriptor, 0
        self._lines: queue.Queue[str] = queue.Queue(_MAX_UNWRITTEN_LINES)
        self._thread = threading.Thread(None, self._write_all, "primd-log", daemon=True)
        self._thread.start()

    def write(self, line: str) -> None:
        try:
            self._lines.put_nowait(f"{line}\n")
        except queue.Full:
            self.dropped += 1

    def close(self) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait("")
        self._thread.join(timeout=1)

    def _write_all(self) -> None:
        while line := self._lines.get():
            try:  # not through sys.stdout, whose lock a blocked write would hold at exit
                os.write(self._descriptor, line.encode())
            except OSError:
                self.dropped += 1


class Logs:
    def __init__(self, *, access: bool, refusals: bool) -> None:
        self.has_access, self._has_refusals = access, refusals
        self._access, self._notices = _Stream(1), _Stream(2)
        self._allowance, self._counted_at = float(_REFUSALS_AT_ONCE), time.monotonic()
        self._unlogged = 0

    @property
    def dropped(self) -> int:
        return self._access.dropped + self._notices.dropped

    def access(self, fields: Mapping[str, object]) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        known = {name: x for name, x in fields.items() if x is not None}
        self._access.write(json.dumps({"time": now, **known}))

    def refusal(self, text: str) -> None:
        if not self._has_refusals:
            return
        now = time.monotonic()
        earned = (now - self._counted_at) * _REFUSALS_PER_SECOND
        self._allowance, self._counted_at = min(self._allowance + earned, _REFUSALS_AT_ONCE), now
        if self._allowance < 1:
            self._unlogged += 1
            return
        self._allowance -= 1
        self.report_unlogged()
        self._notices.write(printable(f"primd refused {text}"))

    def report_unlogged(self) -> None:
        count, self._unlogged = self._unlogged, 0
        if count:
            self._notices.write(f"primd refused {count} more requests, which are not logged")

    def close(self) -> None:
        self.report_unlogged()
        for stream in (self._access, self._notices):
            stream.close()


def announce(text: str) -> None:
    """What the server does of its own accord, such as loading a model. Not for the event loop."""
    sys.stderr.write(f"{printable(text)}\n")
    sys.stderr.flush()
