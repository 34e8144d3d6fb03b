from dataclasses import asdict

from fastapi import APIRouter, Response

from primd.engine.workbench import verify
from primd.schemas.replies import Verification
from primd.service.formats.json_text import with_special_numbers
from primd.service.http import openapi
from primd.service.http.exchange import Current
from primd.service.http.replies import assumptions, json_reply
from primd.service.http.routes.execute import receive, spec_of

router = APIRouter(prefix="/v1", tags=["execution"])


@router.post("/verify", response_model=Verification, openapi_extra=openapi.VERIFY)
async def verify_outputs(exchange: Current) -> Response:
    """Judges the caller's own results, sent as `actual.<output>`, by the float64 reference."""
    core, message = exchange.core, await receive(exchange)
    inputs = {
        name: head for name, head in message.heads.items() if not name.startswith(verify.ACTUAL)
    }
    problem = await core.problem(exchange, spec_of(message), inputs)
    exchange.kind = problem.spec.kind
    memory = verify.memory_needed(problem, core.engine.limits)
    tensors = await message.read_tensors()
    exchange.reserve(memory)

    def judge() -> dict[str, verify.Verdict]:
        constants = {name: constant.array for name, constant in core.constants(problem).items()}
        return verify.verify(problem, tensors, constants)

    lane = core.lanes.for_work(verify.nanoseconds(problem, memory)) or core.lanes.short
    verdicts = await exchange.compute(lane, judge)
    outputs = {name: with_special_numbers(asdict(verdict)) for name, verdict in verdicts.items()}
    is_right = all(verdict.is_right for verdict in verdicts.values())
    return json_reply({"ok": is_right, "outputs": outputs, **assumptions(problem)})
