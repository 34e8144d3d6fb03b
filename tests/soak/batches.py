"""An actor whose calls come all at once, so that they run as a batch."""

from concurrent.futures import ThreadPoolExecutor, wait
from typing import ClassVar

from tests.soak.actor import Actor
from tests.soak.contents import Lookup
from tests.soak.messages import call

_CALLS = 6


class Crowd(Actor):
    """Among them are a bad call and one that is cancelled, which must not harm the rest."""

    WEIGHTS: ClassVar = {"burst": 1}
    COUNTS = ("call in a batch",)
    PAUSE_SECONDS = 0.1

    def __init__(self, cluster, ledger, rng, name):
        super().__init__(cluster, ledger, rng)
        self._name, self._pool = name, ThreadPoolExecutor(_CALLS)

    def burst(self, replica):
        path, length = f"/v1/models/{self._name}/execute", self.rng.integers(1, 65)
        inputs = [Lookup.inputs(self.rng, (n, length)) for n in self.rng.integers(1, 4, _CALLS)]
        statuses = self.rng.choice([200, 422], _CALLS, p=[0.9, 0.1])
        for x, status in zip(inputs, statuses, strict=True):
            if status == 422:
                x["ids"][0, 0] = 10**6
        bodies = list(map(call, inputs))
        calls = [self._pool.submit(replica.ask, "POST", path, body) for body in bodies]
        try:
            replica.hang_up("POST", path, bodies[0], self.rng.uniform(0, 0.005))
        finally:
            wait(calls)
        for future, x, status in zip(calls, inputs, statuses, strict=True):
            reply = future.result()
            self.ledger.judge_latest(self._name, reply, x, status)
            if reply.status == 200 and reply.json()["parameters"]["batch_size"] > 1:
                self.count("call in a batch")
