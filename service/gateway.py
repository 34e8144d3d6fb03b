"""What every request passes through, and the one place where a refusal becomes a status code."""

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

import primd
from schemas import errors
from service.core import Core
from service.exchange import Exchange
from service.replies import Reply, json_reply

_STATUS: dict[type[errors.Refusal], int] = {
    errors.Unreadable: 400,
    errors.Unauthorized: 401,
    errors.NotFound: 404,
    errors.Stalled: 408,
    errors.InUse: 409,
    errors.OverLimit: 413,
    errors.InvalidArgument: 422,
    errors.Busy: 503,
    errors.StoreFull: 507,
}


def error_reply(status: int, code: str, message: str, field: str | None = None) -> Reply:
    return json_reply(
        {"error": message[:1000], "code": code, "field": field and field[:200]}, status
    )


def refusal_reply(refusal: errors.Refusal) -> Reply:
    status = next(_STATUS[kind] for kind in type(refusal).__mro__ if kind in _STATUS)
    return error_reply(status, refusal.code, refusal.message, refusal.field)


class Gateway:
    def __init__(self, app: ASGIApp, core: Core) -> None:
        self._app, self._core = app, core

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope["exchange"] = Exchange(self._core, scope, receive)
        try:
            await self._app(scope, receive, send)
        except ClientDisconnect:
            return
        except errors.Refusal as refusal:
            await refusal_reply(refusal)(scope, receive, send)
        except primd.Error as error:  # from the framing, which the client shares
            await error_reply(422, error.code, str(error), error.field)(scope, receive, send)
