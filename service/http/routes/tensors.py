from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from primd.engine.descriptions import stored_tensor
from primd.schemas.replies import Page, StoredTensor, Uploaded
from primd.service.formats import npy
from primd.service.http import openapi
from primd.service.http.context import Context
from primd.service.http.messages import read_upload
from primd.service.http.replies import Reply, json_reply
from primd.service.http.routes.paging import After, Limit

router = APIRouter(prefix="/v1/tensors", tags=["tensors"])
KeepDtypes = Annotated[bool, Query(description="FP64, INT64 and BOOL are not narrowed.")]


@router.post("", response_model=Uploaded, openapi_extra=openapi.UPLOAD)
async def upload_tensors(context: Context, keep_dtypes: KeepDtypes = False) -> Response:
    """Stores the tensors of a message, or of a `.npy`, `.npz` or `.safetensors` file."""
    state = context.state
    message = await read_upload(context.headers, context.body, state.settings)
    message.refuse_sequence()
    arrays = await message.read_tensors()
    upload = partial(state.session.upload, arrays, list(message.stored), keep_dtypes)
    return json_reply(await state.lanes.files.run(upload))


@router.get("", response_model=Page[dict[str, Any]])
async def list_tensors(context: Context, limit: Limit = 100, after: After = "") -> Response:
    """The stored tensors, each with its id, datatype and shape."""
    state = context.state
    return json_reply(await state.lanes.files.run(lambda: state.session.list_tensors(limit, after)))


@router.get("/{id}", response_model=StoredTensor)
async def describe_tensor(context: Context, id: str) -> Response:
    """Describes a tensor. With `Accept: application/x-npy`, downloads it."""
    state = context.state
    array = await state.lanes.files.run(lambda: state.session.tensor(id))
    if npy.MEDIA_TYPE in context.headers.get("accept", ""):
        return Reply(npy.header(array), [array], npy.MEDIA_TYPE)
    return json_reply(stored_tensor(id, array))


@router.delete("/{id}", status_code=204)
async def delete_tensor(context: Context, id: str) -> Response:
    """Deletes a tensor, unless a stored primitive or a model binds it."""
    state = context.state
    await state.lanes.files.run(lambda: state.session.delete_tensor(id))
    return Response(status_code=204)
