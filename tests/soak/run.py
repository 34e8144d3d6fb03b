"""One run: the actors, the kills among them, the last checks, and the summary."""

import itertools
import signal
import sys
import textwrap
import threading
import time
import traceback

import numpy as np

from tests.soak import audits, memory
from tests.soak.batches import Crowd
from tests.soak.cancellations import Quitter
from tests.soak.cluster import TIMEOUT_SECONDS, Cluster
from tests.soak.ledger import Ledger
from tests.soak.messages import Failure, require
from tests.soak.models import NAMES, Caller, Owner, Rivals
from tests.soak.primitives import Keeper
from tests.soak.repository import Publisher
from tests.soak.sequences import Sequencer

_LAST_CHECKS_SECONDS = 3
_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL)


class Soak:
    def __init__(self, cluster, seed):
        self.cluster, self.ledger = cluster, Ledger()
        self.errors, self.samples, self.growth = [], [], None
        self._over = threading.Event()
        rngs = (np.random.default_rng([seed, index]) for index in itertools.count())
        self._rng = next(rngs)
        cast = [
            *[(Owner, name) for name in NAMES[:-1]],
            *[(Owner, NAMES[-1], "?max_batch=8"), (Crowd, NAMES[-1]), (Publisher,)],
            *[(Caller,)] * 3,
            *[(Rivals,), (Keeper,), (Quitter,), (Sequencer, "tally")],
        ]
        self.actors = [kind(cluster, self.ledger, next(rngs), *more) for kind, *more in cast]

    def load(self, deadline, limit):
        """It goes on from `deadline` to `limit` only while some operation has not happened."""
        jobs = [self._sample, *(actor.act for actor in self.actors)]
        threads = [threading.Thread(target=self._repeat, args=(x,), daemon=True) for x in jobs]
        for thread in threads:
            thread.start()
        try:
            self._kill_until(deadline, limit)
        finally:
            self._over.set()
            for thread in threads:
                thread.join(TIMEOUT_SECONDS)
        require(not any(x.is_alive() for x in threads), "an actor is stuck")

    def check_end(self):
        cluster, ledger = self.cluster, self.ledger
        audits.wait_until_idle(cluster)
        for actor in self.actors:
            actor.finish()
        audits.probe_all(cluster, ledger, self._rng)
        audits.compare_lists(cluster, ledger)
        audits.empty(cluster, ledger, self._rng)
        for replica in cluster.running():
            replica.stop(signal.SIGTERM)
        self.growth = memory.Growth(self.samples)
        self.growth.check()
        missing = self._missing()
        require(not missing, f"these never happened: {', '.join(sorted(missing))}")

    def _missing(self):
        wanted = {"SIGKILL", "SIGTERM", "call lost to a kill", "change lost to a kill"}
        return wanted.union(*(x.COUNTS for x in self.actors)) - set(self.cluster.counts)

    def _repeat(self, job):
        try:
            while not self._over.is_set():
                job()
        except Exception as error:
            self.errors.append(error)
            self._over.set()

    def _sample(self):
        self.samples.append(memory.sample(self.cluster.steady))
        time.sleep(0.1)

    def _kill_until(self, deadline, limit):
        cluster, rng, restart_seconds = self.cluster, self._rng, 5
        for number in itertools.cycle(_SIGNALS):
            pause, end = rng.uniform(2, 5), limit if self._missing() else deadline
            if time.monotonic() + pause + restart_seconds > end or self._over.wait(pause):
                break
            cluster.victim.changing.clear()
            cluster.victim.changing.wait(1)  # so that most kills land in a load, upload or delete
            time.sleep(rng.uniform(0, 0.1) * rng.random() ** 3)
            began = time.monotonic()
            cluster.victim.stop(number)
            cluster.count(number.name)
            cluster.start_victim()
            audits.probe_all(cluster, self.ledger, rng)
            cluster.steady.check_log()
            restart_seconds = time.monotonic() - began
        self._over.wait(deadline - time.monotonic())


def run(folder, seed, seconds, max_seconds):
    """Prints a summary, and gives the exit status."""
    began = time.monotonic()
    with Cluster(folder) as cluster:
        soak = Soak(cluster, seed)
        try:
            cluster.start()
            soak.load(*(began + x - _LAST_CHECKS_SECONDS for x in (seconds, max_seconds)))
            if not soak.errors:
                soak.check_end()
        except Exception as error:
            soak.errors.append(error)
    counts = (f"{name} {n:,}".replace(" ", "\0") for name, n in sorted(cluster.counts.items()))
    print(textwrap.fill(", ".join(counts), 100, break_on_hyphens=False).replace("\0", " "))
    if soak.growth:
        print(textwrap.fill(f"steady replica: {soak.growth}", 100))
    verdict = "FAILED" if soak.errors else "passed"
    print(f"soak {verdict} with seed {seed}, in {time.monotonic() - began:.0f} s", flush=True)
    for error in soak.errors:
        cause = error if isinstance(error, Failure) else "".join(traceback.format_exception(error))
        print(cause, file=sys.stderr)
    if soak.errors:
        print(f"the servers' logs and data are in {folder}", file=sys.stderr)
    return 1 if soak.errors else 0
