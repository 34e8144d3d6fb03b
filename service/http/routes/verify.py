from fastapi import APIRouter, Response

from primd.engine.jobs import without_results
from primd.schemas.replies import Verification
from primd.service.http import openapi
from primd.service.http.context import Context
from primd.service.http.replies import json_reply
from primd.service.http.routes.execute import receive, spec_of

router = APIRouter(prefix="/v1", tags=["execution"])


@router.post("/verify", response_model=Verification, openapi_extra=openapi.VERIFY)
async def verify_outputs(context: Context) -> Response:
    """Judges the caller's own results, sent as `actual.<output>`, by the float64 reference."""
    state, message = context.state, await receive(context)
    message.refuse_sequence()
    inputs = without_results(message.types)
    spec = await state.resolve(context, spec_of(message), inputs)
    context.kind = spec.problem.spec.kind
    job = await context.compute(state.lanes.specs, lambda: state.session.verify(spec, inputs))
    tensors = await message.read_tensors()
    context.reserve(job.memory)
    lane = state.lanes.for_work(job.nanoseconds) or state.lanes.short
    return json_reply(await context.compute(lane, lambda: job.run(tensors)))
