from typing import Any

from fastapi import APIRouter, Response

from primd.engine.ir.payloads import converted
from primd.engine.layout.dtypes import DType
from primd.schemas.errors import InvalidArgument
from primd.schemas.replies import Page, StoredTensor, Uploaded
from primd.schemas.wire import DATATYPE_OF, TensorType
from primd.service.formats import npy
from primd.service.http import openapi
from primd.service.http.exchange import Current
from primd.service.http.messages import read_upload
from primd.service.http.replies import Reply, json_reply
from primd.service.http.routes.paging import After, Limit, page

router = APIRouter(prefix="/v1/tensors", tags=["tensors"])


def _summary(head: TensorType) -> dict[str, Any]:
    return {"datatype": DATATYPE_OF[head.dtype], "shape": head.shape}


@router.post("", response_model=Uploaded, openapi_extra=openapi.UPLOAD)
async def upload_tensors(exchange: Current) -> Response:
    """Stores the tensors of a message, or of a `.npy`, `.npz` or `.safetensors` file."""
    core = exchange.core
    message = await read_upload(exchange.headers, exchange.body, core.settings)
    arrays = await message.read_tensors()
    if message.stored or not arrays:
        raise InvalidArgument(
            "an upload needs tensors with data of their own; add some", field="inputs"
        )

    def store() -> dict[str, Any]:
        narrow = {name: converted(name, x, DType.of(x.dtype)) for name, x in arrays.items()}
        ids = core.tensors.put(narrow)
        return {
            name: {"id": ids[name], **_summary(TensorType(x.dtype, x.shape))}
            for name, x in narrow.items()
        }

    return json_reply({"tensors": await core.lanes.files.run(store)})


@router.get("", response_model=Page[dict[str, Any]])
async def list_tensors(exchange: Current, limit: Limit = 100, after: After = "") -> Response:
    """The stored tensors, each with its id, datatype and shape."""
    tensors = exchange.core.tensors
    return json_reply(
        await exchange.core.lanes.files.run(
            lambda: page(tensors.shelf, limit, after, lambda id: _summary(tensors.head(id)))
        )
    )


@router.get("/{id}", response_model=StoredTensor)
async def describe_tensor(exchange: Current, id: str) -> Response:
    """Describes a tensor. With `Accept: application/x-npy`, downloads it."""
    core = exchange.core
    array = (await core.lanes.files.run(lambda: core.tensors.load(id))).array
    if npy.MEDIA_TYPE in exchange.headers.get("accept", ""):
        return Reply(npy.header(array), [array], npy.MEDIA_TYPE)
    return json_reply({"id": id, **_summary(TensorType(array.dtype, array.shape))})


@router.delete("/{id}", status_code=204)
async def delete_tensor(exchange: Current, id: str) -> Response:
    """Deletes a tensor, unless a stored primitive binds it."""
    core = exchange.core
    await core.lanes.files.run(lambda: core.specs.delete_tensor(id))
    core.engine.cache.discard_if(lambda primitive: id in primitive.problem.spec.constants.values())
    await core.release_deleted()
    return Response(status_code=204)
