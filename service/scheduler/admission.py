"""Bounds on the work in flight. Beyond them a request is told to come back."""

from primd.schemas.errors import Busy
from primd.service.http.stalls import watchdog

_IDLE_SECONDS = 1  # a sender this far behind gives up its place in a full queue


class Admission:
    """Used from the event loop alone."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self._max_requests, self._max_bytes = max_requests, max_bytes
        self.requests = self.bytes = 0
        self._shares: list[int] = []  # the bytes of each request that holds any

    def enter(self) -> None:
        if self.requests >= self._max_requests and not watchdog.end_slowest(_IDLE_SECONDS):
            raise Busy(f"{self.requests} requests are in flight; retry, or raise PRIMD_MAX_QUEUE")
        self.requests += 1

    def reserve(self, more: int, held: int) -> None:
        """Adds to a request's share, or gives some back if `more` is negative.

        The request that holds the most is never refused, so of uploads that fill the budget
        between them, one always finishes. Memory stays under the budget plus that one request.
        """
        over = more > 0 and self.bytes + more > self._max_bytes
        if over and held < max(self._shares, default=0):
            raise Busy(
                f"{self.bytes:,} bytes are in flight and this needs {more:,} more; "
                "retry, or raise PRIMD_MAX_BYTES_IN_FLIGHT"
            )
        self.bytes += more
        if held:
            self._shares.remove(held)
        if held + more:
            self._shares.append(held + more)

    def leave(self, held: int) -> None:
        self.requests -= 1
        self.bytes -= held
        if held:
            self._shares.remove(held)
