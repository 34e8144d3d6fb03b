"""What every request passes through: origin, key, admission, metrics, and refusals as replies."""

import asyncio
import hmac
import itertools
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from primd.schemas import errors
from primd.service.http.context import RequestContext
from primd.service.http.origins import Origins
from primd.service.http.replies import Reply, json_reply
from primd.service.http.routes import execute, inference, models
from primd.service.state import ServerState

_log = logging.getLogger("primd")
_EXTRA_HEADERS = {
    401: (b"www-authenticate", b"Bearer"),
    408: (b"connection", b"close"),
    503: (b"retry-after", b"1"),
}
_PATHS_WITHOUT_KEY = re.compile(
    r"/|/docs|/openapi\.json|/v2/health/(live|ready)|/(docs/)?assets/.*"
)
_VALID_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
# These skip FastAPI's middleware, routing and dependencies, which cost more than a small execution.
_DIRECT: dict[str, Callable[..., Awaitable[Response]]] = {
    "/v1/primitives/{id}/execute": execute.execute_primitive,
    "/v1/execute": execute.execute,
    "/v2/models/{id}/infer": inference.infer,
    "/v1/models/{name}/execute": models.execute_model,
    "/v1/models/{name}/versions/{version}/execute": models.execute_version,
    "/v2/models/{id}/versions/{version}/infer": inference.infer,
}
_DIRECT_PATHS = [(re.compile(re.sub(r"\{\w+}", "([^/]+)", route)), route) for route in _DIRECT]


def error_reply(status: int, code: str, message: str, field: str | None = None) -> Reply:
    reply = json_reply(errors.error_document(code, message, field), status)
    reply.raw_headers += [_EXTRA_HEADERS[status]] if status in _EXTRA_HEADERS else []
    return reply


def _reply_for(error: Exception, request_id: str) -> Reply:
    if isinstance(error, MemoryError):
        error = errors.out_of_memory()
    if isinstance(error, errors.Refusal):
        return error_reply(error.status, error.code, error.message, error.field)
    _log.error("request %s failed", request_id, exc_info=error)
    return error_reply(500, "internal", f"primd failed; its log has the cause, under {request_id}")


class Gateway:
    def __init__(self, app: ASGIApp, state: ServerState) -> None:
        self._app, self._state = app, state
        self._key = (state.settings.api_key or "").encode()
        self._origins = Origins(state.settings)
        self._prefix, self._serial = secrets.token_hex(4), itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, start, status = self._state, time.perf_counter(), 499  # 499: the client left first
        context = scope["context"] = RequestContext(state, scope, receive)
        request_id = context.headers.get("x-request-id", "")
        if not _VALID_REQUEST_ID.fullmatch(request_id):
            request_id = f"{self._prefix}-{next(self._serial)}"

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                milliseconds = (
                    1e3 * context.body.read_seconds,
                    1e3 * context.queue_seconds,
                    1e3 * context.compute_seconds,
                )
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", request_id.encode()),
                    (
                        b"server-timing",
                        b"read;dur=%.3f, queue;dur=%.3f, compute;dur=%.3f" % milliseconds,
                    ),
                ]
            else:
                state.metrics.sent += len(message.get("body", b""))
            await send(message)

        admitted = False
        try:
            self._origins.check(context.headers)
            self._authorize(scope["path"], context)
            if scope["method"] in ("POST", "PUT"):
                state.admission.enter()
                admitted = True
                context.body.check_headers()
            await self._route(scope, context, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # by uvicorn, when the drain ends
            if status == 499:
                message = "the server stopped before this call was done; retry"
                await error_reply(503, "busy", message)(scope, receive, send_with_headers)
        except Exception as error:
            await _reply_for(error, request_id)(scope, receive, send_with_headers)
        finally:
            if admitted:
                state.admission.leave(context.reserved)
            route = scope.get("direct") or getattr(scope.get("route"), "path", "other")
            state.metrics.requests(route, status, context.kind).inc()
            seconds = time.perf_counter() - start
            state.metrics.latency(route, context.kind).observe(seconds)
            if context.model:
                state.metrics.count_model_call(
                    context.model, status, seconds, context.kernel_seconds
                )
            state.metrics.received += context.body.size

    def _authorize(self, path: str, context: RequestContext) -> None:
        if self._key and not _PATHS_WITHOUT_KEY.fullmatch(path):
            scheme, _, key = context.headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(key.strip().encode("latin-1"), self._key)
            if not matches or scheme.lower() != "bearer":
                raise errors.Unauthorized(
                    "the API key is missing or wrong; send Authorization: Bearer KEY"
                )

    async def _route(
        self, scope: Scope, context: RequestContext, receive: Receive, send: Send
    ) -> None:
        if "direct" in scope:
            reply = await _DIRECT[scope["direct"]](context, *scope["path_ids"])
            await reply(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def with_direct_routes(app: ASGIApp, state: ServerState) -> ASGIApp:
    gateway = Gateway(app, state)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        for pattern, route in _DIRECT_PATHS if scope["method"] == "POST" else ():
            if match := pattern.fullmatch(scope["path"]):
                scope["direct"], scope["path_ids"] = route, match.groups()
                return await gateway(scope, receive, send)
        return await app(scope, receive, send)

    return dispatch
