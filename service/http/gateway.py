"""What every request passes through: origin, key, admission, metrics, and refusals as replies."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from primd.schemas import errors
from primd.service.exchange import CLIENT_LEFT
from primd.service.http.context import RequestContext
from primd.service.http.origins import Origins
from primd.service.http.replies import Reply, json_reply
from primd.service.http.routes import execute, inference, models
from primd.service.state import ServerState

_EXTRA_HEADERS = {
    401: (b"www-authenticate", b"Bearer"),
    408: (b"connection", b"close"),
    503: (b"retry-after", b"1"),
}
_PATHS_WITHOUT_KEY = re.compile(
    r"/|/docs|/openapi\.json|/v2/health/(live|ready)|/(docs/)?assets/.*"
)
# What the inference key may ask: to call, and what clients look up before they do.
_INFERENCE = re.compile(
    r"(GET|HEAD) /v2/?"
    r"|(GET|HEAD) /v2/models/(?!stats$)[^/]+(/versions/[^/]+)?(/ready|/config)?"
    r"|GET /v1/(models/[^/]+(/versions/[^/]+)?|primitives/[^/]+)"
    r"|POST /v[12]/(models|primitives)/[^/]+(/versions/[^/]+)?/(execute|infer)"
    r"|DELETE /v1/(models|primitives)/[^/]+/sequences/.+"
)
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


def refusal_reply(context: RequestContext, error: Exception) -> Reply:
    refusal = context.refuse(error)
    status = refusal.status
    reply = json_reply(errors.error_document(refusal.code, refusal.message, refusal.field), status)
    reply.raw_headers += [_EXTRA_HEADERS[status]] if status in _EXTRA_HEADERS else []
    return reply


class Gateway:
    def __init__(self, app: ASGIApp, state: ServerState) -> None:
        self._app, self._state = app, state
        self._origins = Origins(state.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = scope["context"] = RequestContext(self._state, scope, receive)
        context.owner = next(iter(scope.get("path_ids", ())), "")
        method, path = scope["method"], scope["path"]

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                context.status = message["status"]
                milliseconds = (
                    1e3 * context.body.read_seconds,
                    1e3 * context.queue_seconds,
                    1e3 * context.compute_seconds,
                )
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", context.id.encode()),
                    (
                        b"server-timing",
                        b"read;dur=%.3f, queue;dur=%.3f, compute;dur=%.3f" % milliseconds,
                    ),
                ]
            else:
                context.sent += len(message.get("body", b""))
            await send(message)

        try:
            self._origins.check(context.headers)
            self._authorize(method, path, context)
            if method in ("POST", "PUT"):
                context.admit()
                context.body.check_headers()
            await self._route(scope, context, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # by uvicorn, when the drain ends
            if context.status == CLIENT_LEFT:
                stopped = errors.Busy("the server stopped before this call was done; retry")
                await refusal_reply(context, stopped)(scope, receive, send_with_headers)
        except Exception as error:
            await refusal_reply(context, error)(scope, receive, send_with_headers)
        finally:
            route = scope.get("direct") or str(getattr(scope.get("route"), "path", "other"))
            context.received, client = context.body.size, scope.get("client")
            context.finish(route, method, path, client[0] if client else None)

    def _authorize(self, method: str, path: str, context: RequestContext) -> None:
        keys = self._state.keys
        if keys.are_required and not _PATHS_WITHOUT_KEY.fullmatch(path):
            is_inference = bool(_INFERENCE.fullmatch(f"{method} {path}"))
            keys.check(context.headers.get("authorization", ""), is_inference=is_inference)

    async def _route(
        self, scope: Scope, context: RequestContext, receive: Receive, send: Send
    ) -> None:
        if "direct" in scope:
            reply = await _DIRECT[scope["direct"]](context, *scope["path_ids"])
            await reply(scope, receive, send)
        else:
            await self._app(scope, receive, send)


@lru_cache(64)
def _direct_route(path: str) -> tuple[str, tuple[str, ...]] | None:
    """With the ids in the path."""
    for pattern, route in _DIRECT_PATHS:
        if match := pattern.fullmatch(path):
            return route, match.groups()
    return None


def with_direct_routes(app: ASGIApp, state: ServerState) -> ASGIApp:
    gateway = Gateway(app, state)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "POST" and (found := _direct_route(scope["path"])):
            scope["direct"], scope["path_ids"] = found
            return await gateway(scope, receive, send)
        return await app(scope, receive, send)

    return dispatch
