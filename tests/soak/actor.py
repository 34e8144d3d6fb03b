"""One thread's part in the run: it does one operation after another, drawn by their weights."""

import time
from math import inf
from typing import ClassVar

from tests.soak.cluster import Lost


class Actor:
    WEIGHTS: ClassVar[dict[str, float]]  # by the name of a method
    COUNTS: ClassVar[tuple[str, ...]]  # what must have been counted by the end
    PAUSE_SECONDS = 0.0  # on average, between operations

    def __init__(self, cluster, ledger, rng):
        self.cluster, self.ledger, self.rng, self.count = cluster, ledger, rng, cluster.count

    def act(self):
        total = sum(self.WEIGHTS.values())
        name = self.rng.choice(list(self.WEIGHTS), p=[x / total for x in self.WEIGHTS.values()])
        try:
            getattr(self, name)(self.cluster.pick(self.rng))
        except Lost:
            self.count("call lost to a kill")
        time.sleep(self.rng.uniform(0, 2 * self.PAUSE_SECONDS))

    def finish(self):
        """Once the servers are idle, deletes whatever the ledger does not know of."""

    def remove(self, replica, path, entries):
        """Says whether they are gone, which they may not be after a kill."""
        for entry in entries:
            entry.deleting = time.monotonic()
        try:
            replica.ask("DELETE", path).expect(204)
        except Lost:
            self.count("change lost to a kill")
            if self.cluster.steady.ask("GET", path).expect(200, 404).status == 200:
                for entry in entries:
                    entry.deleting = inf
                return False
        for entry in entries:
            entry.deleted = time.monotonic()
        return True
