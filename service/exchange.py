"""One request and its reply, over any protocol: its share of the server, and what is recorded."""

import itertools
import logging
import re
import secrets
import time

from primd.engine.resolved import ModelVersion
from primd.schemas.errors import Internal, Refusal, out_of_memory
from primd.service.scheduler.caller import Caller, Disconnection
from primd.service.state import ServerState

CLIENT_LEFT = 499
_VALID_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_PREFIX, _SERIAL = secrets.token_hex(4), itertools.count()


class Exchange(Caller):
    """It must be finished. `status` is HTTP's, whatever the protocol."""

    def __init__(
        self, state: ServerState, request_id: str, disconnected: Disconnection | None = None
    ) -> None:
        super().__init__(disconnected, state.settings.max_call_seconds)
        is_plain = _VALID_REQUEST_ID.fullmatch(request_id)
        self.state, self.id = state, request_id if is_plain else f"{_PREFIX}-{next(_SERIAL)}"
        self.kind = ""  # of the primitive, once that is known
        self.model: ModelVersion | None = None  # that it calls
        self.kernel_seconds: float | None = None
        self.rows, self.batch_size = 1, 0
        self.ran_alone = False  # a batch counts its own run
        self.reserved = self.received = self.sent = 0  # bytes
        self.status = CLIENT_LEFT
        self._refusal: tuple[str, str] | None = None  # its code and message
        self._start, self._is_admitted = time.perf_counter(), False
        state.callers.add(self)

    @property
    def is_alone(self) -> bool:
        """Whether the server is known to have no other client."""
        return False

    def admit(self) -> None:
        self.state.admission.enter(self.owner)
        self._is_admitted = True

    def reserve(self, nbytes: int) -> None:
        """Claims memory from the server's budget, until the reply has been sent."""
        self.state.admission.reserve(nbytes, self.reserved)
        self.reserved += nbytes

    def refuse(self, error: Exception) -> Refusal:
        """What to tell the client."""
        refusal = out_of_memory() if isinstance(error, MemoryError) else error
        if not isinstance(refusal, Refusal):
            logging.getLogger("primd").error("request %s failed", self.id, exc_info=error)
            refusal = Internal(f"primd failed; its log has the cause, under {self.id}")
        self.status, self._refusal = refusal.status, (refusal.code, refusal.message)
        return refusal

    def finish(self, route: str, method: str, path: str, client: str | None) -> None:
        """`route` is the path's pattern."""
        state, seconds = self.state, time.perf_counter() - self._start
        state.callers.discard(self)
        if self._is_admitted:
            state.admission.leave(self.reserved)
        metrics = state.metrics
        metrics.requests(route, self.status, self.kind).inc()
        metrics.latency(route, self.kind).observe(seconds)
        metrics.received += self.received
        metrics.sent += self.sent
        if self.kernel_seconds is not None:
            metrics.kernel(self.kind).observe(self.kernel_seconds)
            if self.model and self.ran_alone:
                metrics.statistics.count_run(self.model, self.rows, self.kernel_seconds)
        if self.model:
            metrics.count_model_call(self.model, self.status, seconds, self.kernel_seconds)
            if self.status == 200 and self.kernel_seconds is not None:
                stages = self.queue_seconds, self.kernel_seconds
                metrics.statistics.count_success(self.model, self.rows, seconds, *stages)
            else:
                metrics.statistics.count_failure(self.model, seconds)
        if self._refusal:
            code, message = self._refusal
            request = f"{method} {path[:200]} from {client} (request {self.id})"
            state.logs.refusal(f"{request} with {self.status} {code}: {message[:300]}")
        if state.logs.has_access:
            self._log_access(method, path, client, seconds)

    def _log_access(self, method: str, path: str, client: str | None, seconds: float) -> None:
        self.state.logs.access(
            {
                "request_id": self.id,
                "client": client,
                "method": method,
                "path": path[:300],
                "status": self.status,
                "code": self._refusal and self._refusal[0],
                "model": self.model and self.model.name,
                "version": self.model and self.model.version,
                "batch_size": self.batch_size or None,
                "received_bytes": self.received,
                "sent_bytes": self.sent,
                "ms": round(1e3 * seconds, 3),
                "queue_ms": round(1e3 * self.queue_seconds, 3),
                "compute_ms": round(1e3 * self.compute_seconds, 3),
            }
        )
