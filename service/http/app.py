"""The FastAPI application."""

from functools import cache, partial

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

import primd
from primd.schemas.errors import InvalidArgument, MethodNotAllowed, NotFound
from primd.service.http import openapi
from primd.service.http.gateway import Gateway, refusal_reply
from primd.service.http.replies import json_reply
from primd.service.http.routes import (
    execute,
    inference,
    measure,
    models,
    page,
    primitives,
    status,
    tensors,
    verify,
    workbench,
)
from primd.service.state import ServerState

_SWAGGER_DOCUMENT = "/assets/openapi-3.0.json"


def create_app(state: ServerState) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="primd",
        version=primd.__version__,
        description="oneDNN's programming model as a service. "
        "The OpenAPI 3.1 document is at [/openapi.json](/openapi.json).",
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"validatorUrl": None, "url": _SWAGGER_DOCUMENT},
        redirect_slashes=False,
    )
    nouns = (models, execute, verify, primitives, tensors, measure, workbench, status, inference)
    for module in nouns:
        app.include_router(module.router)

    @app.get(_SWAGGER_DOCUMENT, include_in_schema=False)
    def swagger_document() -> Response:
        return json_reply(openapi.for_swagger(app.openapi()))

    app.include_router(page.router)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    app.add_middleware(Gateway, state=state)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        kind = MethodNotAllowed if error.status_code == 405 else NotFound
        message = f"there is no route {request.method} {request.scope['path']!a:.100}; see /docs"
        if "/models/" in request.scope["path"]:
            message += ". To call a model, POST to /v2/models/NAME/infer or /v1/models/NAME/execute"
        reply = refusal_reply(request.scope["context"], kind(message))
        reply.headers.update(error.headers or {})
        return reply

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        field = str(first["loc"][-1])
        refusal = InvalidArgument(f"{field}: {first['msg']}", field=field)
        return refusal_reply(request.scope["context"], refusal)

    return app
