"""The state of each sequence, within a budget of bytes and for as long as it is in use."""

import hashlib
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from primd.engine import forks
from primd.engine.cancellation import Cancellation, Cancelled, checkpoint
from primd.engine.layout.dtypes import Array
from primd.engine.primitive import Execution, Primitive, State
from primd.engine.resolved import ModelVersion
from primd.schemas.errors import Busy, InUse, InvalidArgument, NotFound, Refusal, brief
from primd.schemas.sequences import SequenceCall
from primd.schemas.wire import raw

ENDED = "the sequence has ended, so start it again"
_RECORD_BYTES, _TENSOR_BYTES = 1024, 256  # of Python's objects, so that tiny states count too
_MAX_ENDED = 4096
_SHORT_NS = 200_000_000  # a shorter call that writes in place is never cancelled halfway
_POLL_SECONDS = 0.02


class Key(NamedTuple):
    owner: str  # a model's name, or a primitive's id
    id: str


class Request(NamedTuple):
    key: Key
    call: SequenceCall
    version: str | None  # of the model
    inputs: Mapping[str, Array | str]  # a stored tensor may be given by its id


@dataclass
class _Sequence:
    state: State | None  # None once it has ended
    problem_id: str
    version: str | None
    nbytes: int  # without the reply
    next_step: int = 0
    last_fingerprint: bytes = b""  # if that call was numbered
    last_reply: Execution | None = None
    why_ended: str = ""
    used_at: float = 0.0

    @property
    def held_bytes(self) -> int:
        outputs = self.last_reply.outputs.values() if self.last_reply else ()
        return self.nbytes + sum([x.nbytes for x in outputs])


class Sequences:
    """An ended sequence is remembered for a while, to answer a retry or to say why it ended."""

    def __init__(
        self, max_bytes: int, idle_seconds: float, exists: Callable[[ModelVersion], bool]
    ) -> None:
        self._max_bytes, self._idle_seconds, self._exists = max_bytes, idle_seconds, exists
        self._live: OrderedDict[Key, _Sequence] = OrderedDict()  # least recently used first
        self._ended: OrderedDict[Key, _Sequence] = OrderedDict()
        self.bytes = 0
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        self._running: dict[Key, list[str | None]] = {}  # with the versions deleted meanwhile

    def __len__(self) -> int:
        return len(self._live)

    def version_of(self, key: Key, call: SequenceCall) -> str | None:
        """The model's version that the sequence began on; None if the call begins another."""
        if call.start:
            self.end_orphans(key)
        sequence = self._live.get(key) or self._ended.get(key)
        may_be_retry = call.step is not None and key in self._live
        return sequence.version if sequence and (may_be_retry or not call.start) else None

    def run(
        self, request: Request, primitive: Primitive, execute: Callable[[State], Execution]
    ) -> Execution:
        """Calls on one sequence take turns."""
        key, call, version, _ = request
        fingerprint = b"" if call.step is None else _fingerprint(request, primitive)
        if call.start:
            self.end_orphans(key)
        with self._turn(key):
            sequence = self._live.get(key) or self._ended.get(key)
            if sequence and fingerprint and fingerprint == sequence.last_fingerprint:
                return self._repeated(key, sequence)
            if call.start:
                if call.step == 0 and sequence and sequence.state and sequence.next_step > 1:
                    raise _out_of_turn(0, sequence)  # a late copy of the first call
                sequence = _Sequence(None, primitive.problem.id, version, _state_bytes(primitive))
                with self._room_for(key, sequence.nbytes):
                    sequence.state = primitive.new_state()
                    execution = execute(sequence.state)
                    self._record(request, sequence, fingerprint, execution)
                return execution
            if sequence is None or sequence.state is None:
                raise self._unknown(key, sequence)
            _check_continues(request, sequence, sequence.state, primitive)
            execution = self._continue(key, sequence.state, primitive, execute)
            self._record(request, sequence, fingerprint, execution)
            return execution

    def end(self, key: Key, why: str) -> None:
        """Waits for a call that is running."""
        with self._turn(key):
            if key not in self._live:
                raise self._unknown(key, self._ended.get(key))
            self._end(key, why)

    def end_all(self, owner: str | None = None, version: str | None = None) -> None:
        """Ends all, or those of an owner or one of its versions. A running call finishes first."""
        with self._changed:
            for key in [x for x in {*self._live, *self._running} if owner in (None, x.owner)]:
                if key in self._running:
                    self._running[key].append(version)
                else:
                    self._end_if_deleted(key, [version])

    def end_orphans(self, key: Key | None = None) -> None:
        """Ends those whose version another server has deleted. `key` checks only its version."""
        with self._changed:
            models = {
                ModelVersion(x.owner, version)
                for x in (self._live.keys() & {key} if key else self._live)
                if (version := self._live[x].version)
            }
        for model in models:
            if not self._exists(model):
                self.end_all(*model)

    def _end_if_deleted(self, key: Key, versions: list[str | None]) -> None:
        if key in self._live and (None in versions or self._live[key].version in versions):
            self._end(key, "its model or primitive was deleted")

    def expire(self) -> None:
        oldest = time.monotonic() - self._idle_seconds
        with self._changed:
            for table in (self._live, self._ended):
                idle = []
                for key, sequence in table.items():
                    if sequence.used_at > oldest:
                        break
                    if key not in self._running:
                        idle.append(key)
                for key in idle:
                    self._remove(key)

    @contextmanager
    def _turn(self, key: Key) -> Iterator[None]:
        with self._changed:
            while key in self._running:
                checkpoint()
                self._changed.wait(_POLL_SECONDS)
            self.expire()
            self._running[key] = []
        try:
            yield
        finally:
            with self._changed:
                self._end_if_deleted(key, self._running.pop(key, []))
                self._changed.notify_all()

    @contextmanager
    def _room_for(self, key: Key, nbytes: int) -> Iterator[None]:
        """Reserves bytes for a new sequence. One that it will replace is not counted."""
        with self._changed:
            replaced = self._live[key].held_bytes if key in self._live else 0
            if not self._fits(nbytes - replaced) and self.bytes > replaced:  # one alone may pass
                raise Busy(
                    f"{len(self._live)} sequences hold {self.bytes:,} bytes and this one needs "
                    f"{nbytes:,} more; end some, retry, or raise PRIMD_MAX_STATE_BYTES"
                )
            self.bytes += nbytes
        try:
            yield
        finally:
            with self._changed:
                self.bytes -= nbytes

    def _fits(self, nbytes: int) -> bool:
        """Whether `nbytes` more fit the budget, once ended sequences have made way."""
        while self._ended and self.bytes + nbytes > self._max_bytes:
            self._remove(next(iter(self._ended)))
        return self.bytes + nbytes <= self._max_bytes

    def _continue(
        self, key: Key, state: State, primitive: Primitive, execute: Callable[[State], Execution]
    ) -> Execution:
        try:
            if primitive.writes_in_place and primitive.nanoseconds < _SHORT_NS:
                checkpoint()  # from here it runs to its end, so that a retry finds a whole state
                return Cancellation().run(partial(execute, state))
            return execute(state)
        except BaseException as error:
            if not state.is_torn:
                raise
            outcome = "failed" if isinstance(error, Refusal) else "was stopped"
            self._end(key, f"a call {outcome} while it was writing")
            if isinstance(error, Refusal):
                raise type(error)(f"{error.message}; {ENDED}", field=error.field) from None
            raise Cancelled(ENDED) if isinstance(error, Cancelled) else error from None

    def _record(
        self, request: Request, sequence: _Sequence, fingerprint: bytes, execution: Execution
    ) -> None:
        key, call, *_ = request
        with self._changed:
            self._remove(key)
            sequence.next_step = (sequence.next_step if call.step is None else call.step) + 1
            sequence.last_fingerprint = fingerprint
            sequence.last_reply = replace(execution) if fingerprint else None
            if call.end:
                sequence.state, sequence.nbytes = None, _RECORD_BYTES
                sequence.why_ended = "a call had sequence_end"
            reserved = sequence.nbytes if call.start else 0  # by `_room_for`
            if not self._fits(sequence.held_bytes - reserved):
                sequence.last_reply = None
            self._add(key, sequence)

    def _repeated(self, key: Key, sequence: _Sequence) -> Execution:
        if sequence.last_reply is None:
            raise InUse(
                f"step {sequence.next_step - 1} was applied, but there was no room to keep its "
                "reply; go on with the next step, or raise PRIMD_MAX_STATE_BYTES",
                field="parameters.sequence_step",
            )
        with self._changed:
            self._remove(key)
            self._add(key, sequence)
        return replace(sequence.last_reply)

    def _end(self, key: Key, why: str) -> None:
        with self._changed:
            old = self._live[key]
            self._remove(key)
            self._add(
                key, _Sequence(None, old.problem_id, old.version, _RECORD_BYTES, why_ended=why)
            )

    def _add(self, key: Key, sequence: _Sequence) -> None:
        sequence.used_at = time.monotonic()
        (self._live if sequence.state else self._ended)[key] = sequence
        self.bytes += sequence.held_bytes
        if len(self._ended) > _MAX_ENDED:
            self._remove(next(iter(self._ended)))

    def _remove(self, key: Key) -> None:
        if sequence := self._live.pop(key, None) or self._ended.pop(key, None):
            self.bytes -= sequence.held_bytes

    def _unknown(self, key: Key, ended: _Sequence | None) -> NotFound:
        idle = f"was idle for {self._idle_seconds:g} seconds"
        usual = f"it never began on this server and this graph, or {idle}"
        why = ended.why_ended if ended and ended.why_ended else usual
        message = f"there is no sequence {brief(key.id)}: {why}; begin one with sequence_start"
        return NotFound(message, field="parameters.sequence_id")


def _state_bytes(primitive: Primitive) -> int:
    sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in primitive.state_types)
    return _RECORD_BYTES + sum(size + _TENSOR_BYTES for size in sizes)


def _check_continues(
    request: Request, sequence: _Sequence, state: State, primitive: Primitive
) -> None:
    if primitive.problem.id != sequence.problem_id:
        message = f"the sequence began on version {sequence.version}; call that one, or start again"
        raise InUse(message, field="parameters.sequence_id")
    if request.call.step not in (None, sequence.next_step):
        raise _out_of_turn(request.call.step, sequence)
    for (name, array), (shape, _) in zip(state.arrays.items(), primitive.state_types, strict=True):
        if array.shape != shape:
            raise InvalidArgument(
                f"these inputs give the state {name} the shape {list(shape)}, but it began as "
                f"{list(array.shape)}; keep its named dims, or start another sequence"
            )


def _out_of_turn(step: int | None, sequence: _Sequence) -> InUse:
    was = "was applied as another call" if step == sequence.next_step - 1 else "is out of turn"
    message = f"step {brief(step)} {was}; the sequence's next step is {sequence.next_step}"
    return InUse(message, field="parameters.sequence_step")


def _fingerprint(request: Request, primitive: Primitive) -> bytes:
    digest = hashlib.sha256(repr((request.call, primitive.problem.id)).encode())
    for name, x in sorted(request.inputs.items()):
        if isinstance(x, str):
            digest.update(ascii((name, x)).encode())
        else:
            digest.update(ascii((name, x.dtype.num, x.shape)).encode())
            digest.update(raw(np.ascontiguousarray(x)))
    return digest.digest()
