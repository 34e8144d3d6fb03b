"""The FastAPI application."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import primd
from service.core import Core
from service.gateway import Gateway, error_reply
from service.routes import execute, measure, primitives, status, tensors


def create_app(core: Core) -> FastAPI:
    app = FastAPI(title="primd", version=primd.__version__, docs_url=None, redoc_url=None)
    for module in (execute, primitives, tensors, measure, status):
        app.include_router(module.router)
    app.add_middleware(Gateway, core=core)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        code = "method_not_allowed" if error.status_code == 405 else "not_found"
        message = f"there is no route {request.method} {request.scope['path']!a:.100}; see /docs"
        reply = error_reply(error.status_code, code, message)
        reply.headers.update(error.headers or {})
        return reply

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        field = str(first["loc"][-1])
        return error_reply(422, "invalid_argument", f"{field}: {first['msg']}", field)

    return app
