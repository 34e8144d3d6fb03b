from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response

from primd.engine.engine import Creation
from primd.engine.ir.payloads import check_payload, expected_inputs
from primd.engine.ir.problem import Problem
from primd.schemas.errors import InvalidArgument
from primd.schemas.replies import Outputs
from primd.service.http import openapi
from primd.service.http.exchange import Current, Exchange
from primd.service.http.messages import Message, read_message
from primd.service.http.replies import Reply, Selection, assumptions

router = APIRouter(prefix="/v1", tags=["execution"])
_NS_PER_BYTE = 0.05


@router.post("/execute", response_model=Outputs, openapi_extra=openapi.EXECUTE)
async def execute(exchange: Current) -> Response:
    """Creates and executes at once. It caches the primitive, and stores nothing."""
    message = await receive(exchange)
    heads = message.heads
    problem = await exchange.core.problem(exchange, spec_of(message), heads)
    if not message.checked:
        expected_inputs(problem, heads)  # before anything is compiled
    creation = await exchange.core.create(exchange, problem)
    return await run(
        exchange, message, creation, lambda lines: {"verbose": lines, **assumptions(problem)}
    )


@router.post("/primitives/{id}/execute", response_model=Outputs, openapi_extra=openapi.MESSAGE)
async def execute_primitive(exchange: Current, id: str) -> Response:
    """Executes a stored primitive."""
    creation = await stored(exchange, id)
    message = await receive(exchange)
    message.refuse_spec()
    return await run(exchange, message, creation)


async def stored(exchange: Exchange, id: str) -> Creation:
    """Executing by id is no creation, unless the primitive had to be compiled again."""
    creation = await exchange.core.stored(exchange, id)
    return Creation(creation.primitive, True, []) if creation.hit else creation


def spec_of(message: Message) -> object:
    if "primitive" not in message.header:
        raise InvalidArgument(
            'the message has no "primitive"; add the spec there', field="primitive"
        )
    return message.header["primitive"]


async def receive(exchange: Exchange) -> Message:
    message = await read_message(exchange.headers, exchange.body, exchange.core.settings)
    for name, id in message.stored.items():
        message.arrays[name] = (await exchange.core.stored_input(name, id)).array
    return message


async def run(
    exchange: Exchange,
    message: Message,
    creation: Creation,
    fields: Callable[[list[str]], dict[str, Any]] = lambda lines: {"verbose": lines},
) -> Reply:
    """`fields` makes the reply's fields other than its outputs, from the verbose lines."""
    core, primitive, verbosity = exchange.core, creation.primitive, exchange.verbosity
    exchange.kind = primitive.problem.spec.kind
    selection = _selection(exchange, message, primitive.problem)
    inputs = await message.read_tensors()  # first, so that a sender who stalls holds nothing
    exchange.reserve(primitive.memory + selection.memory)

    def work() -> Reply:
        execution = primitive.execute(inputs, lines=verbosity.execute or core.logged.execute)
        core.metrics.kernel(exchange.kind).observe(execution.milliseconds / 1e3)
        lines = core.report(verbosity, creation, execution.lines)
        return selection.reply(execution.outputs, fields(lines))

    around = _NS_PER_BYTE * exchange.body.unpacked_size + selection.nanoseconds
    return await exchange.compute(core.lanes.for_work(primitive.nanoseconds + around), work)


def _selection(exchange: Exchange, message: Message, problem: Problem[Any]) -> Selection:
    """Also checks the inputs' shapes, unless the last request with this header was the same."""
    wanted, accept = exchange.query.get("output", ()), exchange.headers.get("accept", "")
    key = (problem.id, accept, *wanted)
    selection: Selection | None = message.checked.get(key)
    if selection is None:
        heads = message.heads
        for name, md in expected_inputs(problem, heads).items():
            check_payload(name, md, *heads[name])
        named = [name for names in wanted for name in names.split(",")]
        selection = Selection(problem.outputs, message.header, named, accept)
        selection.check(exchange.core.settings.max_json_elements)
        message.checked.clear()
        message.checked[key] = selection
    return selection
