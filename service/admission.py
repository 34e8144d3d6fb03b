"""Bounds on the work in flight. Beyond them a request is told to come back."""

from schemas.errors import Busy


class Admission:
    """Used from the event loop alone."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self._max_requests, self._max_bytes = max_requests, max_bytes
        self.requests = self.bytes = 0

    def enter(self) -> None:
        if self.requests >= self._max_requests:
            raise Busy(f"{self.requests} requests are in flight; retry, or raise PRIMD_MAX_QUEUE")
        self.requests += 1

    def reserve(self, more: int, held: int) -> None:
        """A request that is alone may pass the budget, as waiting could not help it."""
        if self.bytes + more > self._max_bytes and self.bytes > held:
            raise Busy(
                f"{self.bytes:,} bytes are in flight and this needs {more:,} more; "
                "retry, or raise PRIMD_MAX_BYTES_IN_FLIGHT"
            )
        self.bytes += more

    def leave(self, held: int) -> None:
        self.requests -= 1
        self.bytes -= held
