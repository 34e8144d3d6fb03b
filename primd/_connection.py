"""What both clients share: where the server is, and when to try again."""

import encodings.idna  # noqa: F401  (or a first call imports it, and a fork then strands its lock)
import os
import random
from abc import ABC, abstractmethod
from typing import Any

import httpx

from primd._calls import Reply
from primd._embedded import EmbeddedServer
from primd._errors import Error

_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=256)


class Connection(ABC):
    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = 660,  # so that the server's own deadline comes first
        retries: int = 5,
        verbose: str = "profile",
    ) -> None:
        """Without a `url`, starts a private local server, and stops it on closing.

        `api_key` defaults to PRIMD_API_KEY. `retries` follow a busy server or a lost connection.
        `verbose` selects the lines that replies carry.
        """
        self._server = EmbeddedServer() if url is None else None
        self._url = url or "the embedded server"
        self._retries, self._timeout = retries, timeout
        key = api_key or os.environ.get("PRIMD_API_KEY")
        base = "http://primd" if url is None else url if "://" in url else f"http://{url}"
        self._options: dict[str, Any] = {
            "base_url": httpx.URL(base),
            "params": {"verbose": verbose},
            "headers": {"authorization": f"Bearer {key}".encode()} if key and url else {},
            "limits": _LIMITS,
            "timeout": httpx.Timeout(timeout, connect=10),
            # Made once for all pools, because loading certificates is slow.
            "verify": httpx.create_ssl_context(verify=url is not None),
        }
        self._open()

    @abstractmethod
    def _open(self) -> None: ...

    def _pause_after_reply(self, attempt: int, reply: Reply) -> float | None:
        """Seconds before another attempt, or None if the reply stands. Any call may be repeated."""
        if reply.response.status_code not in (502, 503, 504) or attempt >= self._retries:
            return None
        if reply.code == "timed_out":  # it would only take as long again
            return None
        return _backoff(attempt, reply.response.headers.get("retry-after", ""))

    def _pause_after_error(self, attempt: int, error: httpx.TransportError) -> float:
        """Seconds before another attempt. Raises if there should be none."""
        if self._server and (why := self._server.why_ended()):
            raise Error(why, code="unreachable") from None
        hopeless = isinstance(error, httpx.ReadTimeout | httpx.UnsupportedProtocol)
        if hopeless or attempt >= self._retries:
            raise Error(self._explain(error), code="unreachable") from error
        return _backoff(attempt)

    def _explain(self, error: httpx.TransportError) -> str:
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            return (
                f"{self._url} took the connection but was silent for {self._timeout} s; "
                "if the call needs longer, raise the client's `timeout`"
            )
        mend = "see stderr" if self._server else "check that `primd serve` runs there"
        return f"no answer from {self._url} ({str(error) or type(error).__name__}); {mend}"


def _backoff(attempt: int, retry_after: str = "") -> float:
    seconds = min(int(retry_after), 60) if retry_after.isdecimal() else min(0.05 * 2**attempt, 2)
    return float(seconds * random.uniform(1, 1.25))  # apart, so that clients do not return as one
