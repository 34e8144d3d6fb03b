from collections.abc import Callable

from fastapi import APIRouter, Response

from primd.engine.descriptions import assumptions
from primd.engine.engine import Creation
from primd.engine.primitive import Execution
from primd.engine.resolved import ResolvedSpec
from primd.engine.session import check_sequence
from primd.schemas.errors import InvalidArgument
from primd.schemas.replies import Outputs
from primd.schemas.wire import Json
from primd.service import execution
from primd.service.http import openapi
from primd.service.http.context import Context, RequestContext
from primd.service.http.messages import Message, read_message
from primd.service.http.replies import Reply, ReplyWriter
from primd.service.inference import batch_parameters

router = APIRouter(prefix="/v1", tags=["execution"])


@router.post("/execute", response_model=Outputs, openapi_extra=openapi.EXECUTE)
async def execute(context: Context) -> Response:
    """Creates and executes at once. It caches the primitive, and stores nothing."""
    message = await receive(context)
    spec = await context.state.resolve(context, spec_of(message), message.types)
    assumed = assumptions(spec.problem)
    return await run(context, message, spec, lambda done: _fields(done) | assumed)


@router.post("/primitives/{id}/execute", response_model=Outputs, openapi_extra=openapi.MESSAGE)
async def execute_primitive(context: Context, id: str) -> Response:
    """Executes a stored primitive."""
    spec = await context.state.stored(context, id)
    message = await receive(context)
    message.refuse_spec()
    return await run(context, message, spec)


def spec_of(message: Message) -> object:
    if "primitive" not in message.header:
        raise InvalidArgument(
            'the message has no "primitive"; add the spec there', field="primitive"
        )
    return message.header["primitive"]


async def receive(context: RequestContext) -> Message:
    message = await read_message(context.headers, context.body, context.state.settings)
    for name, id in message.stored.items():
        message.arrays[name] = await context.state.stored_input(name, id)
    return message


def _fields(done: Execution) -> Json:
    parameters = batch_parameters(done)
    return {"verbose": done.lines, **({"parameters": parameters} if parameters else {})}


async def run(
    context: RequestContext,
    message: Message,
    spec: ResolvedSpec,
    fields: Callable[[Execution], Json] = _fields,
) -> Reply:
    """`fields` makes the reply's fields other than its outputs."""
    state, verbosity = context.state, context.verbosity
    context.model, sequence = spec.model, message.sequence
    check_sequence(spec, sequence)
    if spec.network:  # whose plan may depend on an input's values
        spec.network.sizes(message.types)
        await message.read_tensors()
    creation = await state.prepare(context, spec, message.arrays if spec.network else message.types)
    context.kind = spec.problem.spec.kind
    selection = _selection(context, message, creation)
    inputs = await message.read_tensors()  # first, so that a sender who stalls holds nothing
    return await execution.run(
        context,
        execution.Call(spec, creation, inputs, verbosity, sequence, message.stored),
        selection,
        context.body.unpacked_size,
        lambda done: selection.reply(done.outputs, fields(done)),
    )


async def receive_for_model(
    context: RequestContext, name: str, version: str | None
) -> tuple[Message, ResolvedSpec]:
    state = context.state
    spec = await state.model(context, name, version)
    context.model = spec.model
    message = await receive(context)
    message.refuse_spec()
    if version is None and (sequence := message.sequence):
        spec = await state.in_sequence(context, spec, sequence)
    return message, spec


def _selection(context: RequestContext, message: Message, creation: Creation) -> ReplyWriter:
    """Also checks the inputs' shapes, unless the last request with this header was the same."""
    wanted, accept = context.query.get("output", ()), context.headers.get("accept", "")
    problem = creation.primitive.problem
    key = (problem.id, creation.primitive.output_shapes, accept, *wanted)
    selection: ReplyWriter | None = message.selections.get(key)
    if selection is None:
        context.state.session.check_inputs(creation, message.types)
        named = [name for names in wanted for name in names.split(",")]
        selection = ReplyWriter(problem.outputs, message.header, named, accept)
        selection.check(context.state.settings.max_json_elements)
        message.selections.clear()
        message.selections[key] = selection
    return selection
