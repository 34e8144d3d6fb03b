"""An actor that runs sequences on a model of its own, and replaces its versions under them."""

import itertools
from dataclasses import dataclass, field
from typing import ClassVar

from tests.soak.cluster import Replica
from tests.soak.contents import Tally, pick
from tests.soak.ledger import Entry
from tests.soak.messages import Body, call
from tests.soak.models import Owner

_OPEN = 4


@dataclass(eq=False)
class _Sequence:
    id: int
    replica: Replica
    version: Entry
    steps: list = field(default_factory=list)  # the inputs of those that counted
    last: Body | None = None

    def body(self, inputs, skip=0, **more):
        step = len(self.steps) + skip
        return call(inputs, sequence_id=self.id, sequence_step=step, **more)

    def answer(self):
        return self.version.content.after(self.steps)


class Sequencer(Owner):
    WEIGHTS: ClassVar = {
        "start": 12,
        "step": 40,
        "repeat": 4,
        "skip": 2,
        "cancel": 4,
        "load": 1,
        "end": 1,
        "drop": 1,
        "spoil": 1,
    }
    COUNTS = (
        *("sequence start", "sequence step", "sequence repeat", "sequence cancel and retry"),
        *("sequence end", "sequence lost to a kill"),
    )
    PAUSE_SECONDS = 0.01

    def __init__(self, *common):
        super().__init__(*common)
        self._open, self._execute = [], f"{self.path}/execute"
        # A server remembers 4096 ended ids, which would look like a leak for most of a run.
        self._ids = itertools.cycle(range(1, 65))

    def new_content(self):
        return Tally(self.rng)

    def start(self, replica):
        if not self.versions():
            self.load(replica)
        elif sum(x.replica is replica for x in self._open) < _OPEN:
            taken = {x.id for x in self._open}
            id = next(x for x in self._ids if x not in taken)
            sequence = _Sequence(id, replica, self.versions()[-1])
            self._advance(sequence, sequence_start=True)
            self._open.append(sequence)
            self.count("sequence start")

    def step(self, replica):
        for sequence in self._one_on(replica):
            self._advance(sequence)
            self.count("sequence step")

    def repeat(self, replica):
        for sequence in self._one_on(replica):
            replica.ask("POST", self._execute, sequence.last).check(sequence.answer())
            self.count("sequence repeat")

    def skip(self, replica):
        for sequence in self._one_on(replica):
            replica.ask("POST", self._execute, sequence.body(self._inputs(sequence), 1)).expect(409)

    def cancel(self, replica):
        """Whether or not the first try counted, the step is applied once."""
        for sequence in self._one_on(replica):
            inputs, seconds = self._inputs(sequence), self.rng.uniform(0, 0.003)
            replica.hang_up("POST", self._execute, sequence.body(inputs), seconds)
            self._advance(sequence, inputs)
            self.count("sequence cancel and retry")

    def end(self, replica):
        for sequence in self._one_on(replica):
            self._advance(sequence, sequence_end=True)
            self._check_gone(replica, sequence)
            self.count("sequence end")

    def drop(self, replica):
        for sequence in self._one_on(replica):
            replica.ask("DELETE", f"{self.path}/sequences/{sequence.id}").expect(204)
            self._check_gone(replica, sequence)
            self.count("sequence end")

    def spoil(self, replica):
        """A call that fails while it writes in place ends its sequence."""
        for sequence in self._one_on(replica):
            inputs = self._inputs(sequence)
            inputs["at"][0] = Tally.ROWS
            replica.ask("POST", self._execute, sequence.body(inputs)).expect(422)
            self._check_gone(replica, sequence)
            self.count("sequence end")

    def finish(self):
        for replica in self.cluster.running():
            while any(x.replica is replica for x in self._open):
                self.end(replica)

    def _one_on(self, replica):
        """A sequence that goes on there, if any. Those that cannot are seen to be gone."""
        for sequence in list(self._open):
            is_successor = replica not in (sequence.replica, self.cluster.steady)
            if sequence.replica is replica and sequence.version not in self.versions():
                self._check_gone(replica, sequence)
                self.count("sequence lost to a delete")
            elif sequence.replica.is_stopping and is_successor:
                self._check_gone(replica, sequence)
                self.count("sequence lost to a kill")
        here = [x for x in self._open if x.replica is replica]
        return [pick(self.rng, here)] if here else []

    def _inputs(self, sequence):
        return sequence.version.content.inputs(self.rng)

    def _advance(self, sequence, inputs=None, **parameters):
        inputs = inputs or self._inputs(sequence)
        sequence.last = sequence.body(inputs, **parameters)
        sequence.steps.append(inputs)
        sequence.replica.ask("POST", self._execute, sequence.last).check(sequence.answer())

    def _check_gone(self, replica, sequence):
        self._open.remove(sequence)
        replica.ask("POST", self._execute, sequence.body(self._inputs(sequence))).expect(404)
