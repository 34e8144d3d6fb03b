"""Runs a call that has been read: at once, in a lane, in its sequence's turn, or in a batch."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Self, TypeVar

from primd.engine import batching
from primd.engine.engine import Creation
from primd.engine.layout.dtypes import Array
from primd.engine.primitive import Execution
from primd.engine.resolved import ResolvedSpec
from primd.engine.session import sequence_key
from primd.engine.verbosity import Verbosity
from primd.schemas.errors import Refusal
from primd.schemas.sequences import SequenceCall
from primd.service.exchange import Exchange
from primd.service.formats.selection import Selection
from primd.service.state import ServerState

T = TypeVar("T")
_NS_PER_BYTE = 0.05  # of the request
# While the server has one client, nobody waits behind its work. So this much needs no lane.
_INLINE_ALONE_MS = 20


class Call(NamedTuple):
    spec: ResolvedSpec
    creation: Creation
    inputs: Mapping[str, Array]
    verbosity: Verbosity
    sequence: SequenceCall | None
    stored: Mapping[str, str]  # the ids of those inputs that are stored tensors


class _BatchMember:
    def __init__(self, state: ServerState, call: Call, rows: int) -> None:
        self._state, self._spec = state, call.spec
        self._call = batching.Call(
            call.inputs, call.creation.primitive.output_shapes, call.verbosity
        )
        self.likeness = batching.likeness(call.spec, call.inputs)
        self.rows, self.max_rows = rows, call.spec.max_batch
        self.execution: Execution | None = None

    def run_with(self, members: Sequence[Self]) -> None:
        """After a refusal each runs alone, and so only the call that is at fault gets it."""
        assert self._spec.model
        with suppress(Refusal, MemoryError):
            executions = self._state.session.execute_together(
                self._spec, [x._call for x in members]
            )
            for member, execution in zip(members, executions, strict=True):
                member.execution = execution
            rows, seconds = sum([x.rows for x in members]), executions[0].milliseconds / 1e3
            self._state.metrics.statistics.count_run(self._spec.model, rows, seconds)


async def run(
    exchange: Exchange, call: Call, selection: Selection, size: int, reply: Callable[[Execution], T]
) -> T:
    """`size` is the request's, in bytes. `reply` is called on the thread that did the work."""
    state, spec, primitive = exchange.state, call.spec, call.creation.primitive
    exchange.reserve(primitive.memory + selection.memory)
    rows = batching.rows_of(spec, call.inputs) if spec.max_batch else 0
    member = _BatchMember(state, call, rows) if 0 < rows < spec.max_batch else None
    exchange.rows = rows or 1

    def work() -> T:
        if not (execution := member and member.execution):
            execution = state.session.execute(*call)
            exchange.ran_alone = True
        exchange.batch_size = execution.batch_size
        exchange.kernel_seconds = execution.milliseconds / 1e3
        return reply(execution)

    lanes = state.lanes
    nanoseconds = primitive.nanoseconds + _NS_PER_BYTE * size + selection.nanoseconds
    if call.sequence:
        # Never on the event loop, as it may have to wait for a call that was cancelled.
        key = sequence_key(spec, call.sequence.id)
        return await state.in_turn(exchange, key, lanes.for_work(nanoseconds) or lanes.short, work)
    # An estimate knows nothing of subnormals or of a table on disk, so the last run counts too.
    estimate = nanoseconds / 1e6 / state.session.engine.machine.threads  # as it has every core
    if exchange.is_alone and max(estimate, primitive.last_milliseconds) < _INLINE_ALONE_MS:
        return await exchange.compute(None, work)
    if member:
        exchange.reserve(sum([x.nbytes for x in call.inputs.values()]))  # which joining copies
        # By the time of a full batch, so that calls with any number of rows meet.
        lane = lanes.for_work(nanoseconds * spec.max_batch / rows) or lanes.short
        return await exchange.compute(lane, work, member)
    return await exchange.compute(lanes.for_work(nanoseconds), work)
