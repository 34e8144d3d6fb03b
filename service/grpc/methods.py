"""What each method of the service does, and which key it needs."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from primd.schemas.errors import Damaged, InvalidArgument, NotFound, brief
from primd.service import inference
from primd.service.exchange import Exchange
from primd.service.grpc import messages
from primd.service.grpc.infer import infer

SERVICE = "inference.GRPCInferenceService"
RequiredKey = Literal["none", "inference", "api"]


class Method(NamedTuple):
    request: str  # the name of its message
    key: RequiredKey
    answer: Callable[[Exchange, Any], Awaitable[bytes]]


def serialized(message: str, /, **fields: Any) -> bytes:
    content: bytes = messages.CLASSES[message](**fields).SerializeToString()
    return content


async def _server_live(exchange: Exchange, request: Any) -> bytes:
    return serialized("Live", live=True)


async def _server_ready(exchange: Exchange, request: Any) -> bytes:
    return serialized("Ready", ready=not exchange.state.served.why_not_ready)


async def _health(exchange: Exchange, request: Any) -> bytes:
    if request.service not in ("", SERVICE):
        raise NotFound(f"there is no service {brief(request.service)}; leave it out")
    is_ready = not exchange.state.served.why_not_ready
    return serialized("Health", status=messages.SERVING if is_ready else messages.NOT_SERVING)


async def _server_metadata(exchange: Exchange, request: Any) -> bytes:
    return serialized("ServerMetadata", **inference.server_metadata())


async def _model_ready(exchange: Exchange, request: Any) -> bytes:
    try:
        await inference.make_ready(exchange, request.name, request.version or None)
    except (NotFound, Damaged):
        return serialized("Ready", ready=False)
    return serialized("Ready", ready=True)


async def _model_metadata(exchange: Exchange, request: Any) -> bytes:
    found = await inference.model_metadata(exchange, request.name, request.version or None)
    return serialized("ModelMetadata", **found)


async def _model_config(exchange: Exchange, request: Any) -> bytes:
    config = await inference.model_config(exchange, request.name, request.version or None)
    for tensor in (*config["input"], *config["output"]):
        tensor["data_type"] = messages.DATA_TYPES.get(tensor["data_type"], 0)
    return serialized("ConfigResponse", config=config)


async def _model_statistics(exchange: Exchange, request: Any) -> bytes:
    if request.version and not request.name:
        raise InvalidArgument("a version needs a model's name; add it", field="name")
    found = await inference.statistics(
        exchange.state, request.name or None, request.version or None
    )
    return serialized("Statistics", **found)


async def _repository_index(exchange: Exchange, request: Any) -> bytes:
    if request.repository_name:
        raise InvalidArgument("repositories have no names; leave it out", field="repository_name")
    entries = await inference.index(exchange.state, only_ready=request.ready)
    return serialized("Index", models=entries)


INFER = Method("InferRequest", "inference", infer)
STREAM_PATH = f"/{SERVICE}/ModelStreamInfer"
METHODS = {
    f"/{SERVICE}/ServerLive": Method("Empty", "none", _server_live),
    f"/{SERVICE}/ServerReady": Method("Empty", "none", _server_ready),
    f"/{SERVICE}/ServerMetadata": Method("Empty", "inference", _server_metadata),
    f"/{SERVICE}/ModelReady": Method("Named", "inference", _model_ready),
    f"/{SERVICE}/ModelMetadata": Method("Named", "inference", _model_metadata),
    f"/{SERVICE}/ModelConfig": Method("Named", "inference", _model_config),
    f"/{SERVICE}/ModelInfer": INFER,
    f"/{SERVICE}/ModelStatistics": Method("Named", "api", _model_statistics),
    f"/{SERVICE}/RepositoryIndex": Method("IndexRequest", "api", _repository_index),
    "/grpc.health.v1.Health/Check": Method("HealthRequest", "none", _health),
}
