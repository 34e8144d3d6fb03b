"""Bounds on the work in flight. Beyond them a request is told to come back."""

from primd.schemas.errors import Busy
from primd.service.scheduler.lanes import Lanes
from primd.service.scheduler.stalls import watchdog

_MAX_LAG_SECONDS = 1  # a sender this far behind gives up its place in a full queue


class Admission:
    """Used from the event loop alone."""

    def __init__(self, max_requests: int, max_bytes: int, lanes: Lanes) -> None:
        self._lanes = lanes
        self._max_requests, self._max_bytes = max_requests, max_bytes
        self.requests = self.bytes = 0
        self._reservations: list[int] = []  # the bytes of each request that holds any

    def enter(self, owner: str) -> None:
        if self.requests >= self._max_requests and not (
            watchdog.time_out_slowest(_MAX_LAG_SECONDS) or self._lanes.make_room(owner)
        ):
            raise Busy(f"{self.requests} requests are in flight; retry, or raise PRIMD_MAX_QUEUE")
        self.requests += 1

    def reserve(self, extra: int, reserved: int) -> None:
        """Adds to a request's reservation, or gives some back if `extra` is negative.

        The request that holds the most is never refused, so of uploads that fill the budget
        between them, one always finishes. Memory stays under the budget plus that one request.
        """
        is_over_budget = extra > 0 and self.bytes + extra > self._max_bytes
        if is_over_budget and reserved < max(self._reservations, default=0):
            raise Busy(
                f"{self.bytes:,} bytes are in flight and this needs {extra:,} more; "
                "retry, or raise PRIMD_MAX_BYTES_IN_FLIGHT"
            )
        self.bytes += extra
        if reserved:
            self._reservations.remove(reserved)
        if reserved + extra:
            self._reservations.append(reserved + extra)

    def leave(self, reserved: int) -> None:
        self.requests -= 1
        self.bytes -= reserved
        if reserved:
            self._reservations.remove(reserved)
