"""What the Open Inference Protocol says of the server and its models, over HTTP and gRPC alike.

A stored primitive is a model too, with the one version 1.
"""

import primd
from primd.engine.descriptions import signature
from primd.engine.primitive import Execution
from primd.engine.resolved import ModelVersion, ResolvedSpec
from primd.schemas.errors import NotFound, Unsupported, brief
from primd.schemas.names import ID
from primd.schemas.wire import Json
from primd.service.exchange import Exchange
from primd.service.state import ServerState

_VERSION = "1"
_EXTENSIONS = (
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "sequence",
    "statistics",
)


def server_metadata() -> Json:
    return {"name": "primd", "version": primd.__version__, "extensions": list(_EXTENSIONS)}


async def index(state: ServerState, *, only_ready: bool) -> list[Json]:
    entries = await state.lanes.files.run(state.session.repository.index)
    # A version whose new files are broken is still ready, and has a reason.
    failures = {(x["name"], x["version"]): x for x in state.served.failures()}
    entries = [failures.pop((x["name"], x.get("version")), {}) | x for x in entries]
    return [x for x in (*entries, *failures.values()) if x["state"] == "READY" or not only_ready]


async def resolved(exchange: Exchange, id: str, version: str | None) -> ResolvedSpec:
    if not ID.fullmatch(id):
        return await exchange.state.model(exchange, id, version)
    if version not in (None, _VERSION):
        raise NotFound(f"there is no version {brief(version)}; a primitive has just version 1")
    return await exchange.state.stored(exchange, id)


async def make_ready(exchange: Exchange, id: str, version: str | None) -> None:
    """Compiles it, if this server has not, or has evicted it."""
    await exchange.state.prepare(exchange, await resolved(exchange, id, version))


async def model_metadata(exchange: Exchange, id: str, version: str | None) -> Json:
    found = await _description(exchange, id, version)
    tensors = {
        side: [{key: entry[key] for key in ("name", "datatype", "shape")} for entry in found[side]]
        for side in ("inputs", "outputs")
    }
    versions = list(map(str, found["versions"]))
    return {"name": id, "versions": versions, "platform": "primd", **tensors}


async def model_config(exchange: Exchange, id: str, version: str | None) -> Json:
    """As in Triton, the dims of a model that batches leave out the first."""
    found = await _description(exchange, id, version)
    max_batch = found.get("max_batch", 0)
    config = {"name": id, "platform": "primd", "backend": "primd", "max_batch_size": max_batch}
    for side in ("input", "output"):
        config[side] = [
            {
                "name": x["name"],
                "data_type": f"TYPE_{x['datatype']}",
                "dims": x["shape"][bool(max_batch) :],
            }
            for x in found[f"{side}s"]
        ]
    if max_batch:
        config["dynamic_batching"] = {}
    if "state" in found:
        idle = int(1e6 * exchange.state.settings.max_sequence_idle_seconds)
        config["sequence_batching"] = {"max_sequence_idle_microseconds": idle}
    return config


async def statistics(state: ServerState, name: str | None, version: str | None) -> Json:
    """Of one version, of all that a model has, or of all models."""
    if name is None:
        models = [
            ModelVersion(x["name"], x["version"]) for x in await index(state, only_ready=True)
        ]
    elif ID.fullmatch(name):
        raise Unsupported("statistics are kept for models by name; for primitives, see /metrics")
    else:
        found = await state.describe_model(name, version)
        models = [ModelVersion(name, str(x)) for x in ([version] if version else found["versions"])]
    return {"model_stats": list(map(state.metrics.statistics.report, models))}


def reply_fields(id: str, spec: ResolvedSpec, request_id: object, execution: Execution) -> Json:
    """All of an inference's reply but its outputs."""
    return {
        "model_name": id,
        "model_version": spec.model.version if spec.model else _VERSION,
        **({"id": request_id} if isinstance(request_id, str) else {}),
        "parameters": {"verbose": "\n".join(execution.lines), **batch_parameters(execution)},
    }


def batch_parameters(execution: Execution) -> Json:
    return {"batch_size": execution.batch_size} if execution.batch_size else {}


async def _description(exchange: Exchange, id: str, version: str | None) -> Json:
    if not ID.fullmatch(id):
        return await exchange.state.describe_model(id, version)
    spec = await resolved(exchange, id, version)
    await exchange.state.prepare(exchange, spec)
    return {"versions": [_VERSION], **signature(spec.problem)}
