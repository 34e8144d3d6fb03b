"""Which web pages may call the server. A browser names the calling page's site in `Origin`."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from primd.schemas.errors import Forbidden, brief
from primd.schemas.wire import HEADER_LENGTH
from primd.service.settings import Settings

_EXPOSED = (HEADER_LENGTH, "retry-after", "server-timing", "x-request-id")


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._allowed = settings.allowed_origins
        # Any site can point its own name at loopback, so there the Host header proves nothing.
        self._loopback_only = not settings.api_key and _is_loopback(settings.host)

    def check(self, headers: Mapping[str, str]) -> None:
        origin = headers.get("origin")
        if origin is not None and not (self._is_listed(origin) or self._is_own(origin, headers)):
            raise Forbidden(
                f"a page at {brief(origin)} may not call this server; "
                "list its origin in PRIMD_ALLOWED_ORIGINS"
            )

    def with_cors(self, app: ASGIApp) -> ASGIApp:
        """Listed origins get CORS. Others go straight on, to be refused like any other request."""
        if not self._allowed:
            return app
        cors = CORSMiddleware(
            app, self._allowed, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED
        )

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            origin = dict(scope["headers"]).get(b"origin", b"").decode("latin-1")
            await (cors if self._is_listed(origin) else app)(scope, receive, send)

        return dispatch

    def _is_listed(self, origin: str) -> bool:
        return origin in self._allowed or "*" in self._allowed

    def _is_own(self, origin: str, headers: Mapping[str, str]) -> bool:
        try:
            page = urlsplit(origin)
            host = urlsplit(f"//{headers.get('host', '')}")
            same_port = page.port == host.port
        except ValueError:
            return False
        if self._loopback_only:
            return same_port and _is_loopback(page.hostname or "")
        # Behind a proxy that rewrites Host, only the browser can tell; no page can set this header.
        is_same_origin = headers.get("sec-fetch-site") == "same-origin"
        return is_same_origin or (
            same_port and bool(page.hostname) and page.hostname == host.hostname
        )


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
