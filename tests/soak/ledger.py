"""What was stored and deleted, and when, by which every reply is judged.

A change takes effect at some time between its request and its acknowledgement. A reply that
overlaps that span may show either side of it, and any other reply has only one right form.
"""

import threading
import time
from dataclasses import dataclass, field
from math import inf

from tests.soak.cluster import TIMEOUT_SECONDS
from tests.soak.messages import Failure


@dataclass(eq=False)
class Entry:
    path: str
    content: object
    storing: float = field(default_factory=time.monotonic)
    stored: float = inf
    deleting: float = inf
    deleted: float = inf

    @property
    def last_part(self):
        """Its id, or its version's number."""
        return self.path.rpartition("/")[2]

    def may_exist(self, reply):
        return self.storing <= reply.received and reply.sent <= self.deleted

    def must_exist(self, reply):
        return self.stored <= reply.sent and reply.received <= self.deleting


class Ledger:
    """Each entry is changed by one actor, and may be read by all."""

    def __init__(self):
        self._entries, self._lock = [], threading.Lock()

    def add(self, path, content):
        entry, oldest = Entry(path, content), time.monotonic() - 2 * TIMEOUT_SECONDS
        with self._lock:
            self._entries = [*(x for x in self._entries if x.deleted > oldest), entry]
        return entry

    def entries(self, prefix=""):
        return [x for x in self._entries if x.path.startswith(prefix)]

    def live(self, prefix=""):
        return [x for x in self.entries(prefix) if x.deleted == inf]

    def lately_deleted(self, count, prefix=""):
        deleted = [x for x in self.entries(prefix) if x.deleted < inf]
        return sorted(deleted, key=lambda x: x.deleted)[-count:]

    def probe(self, replica, entry, rng):
        """Calls or downloads it, and says whether it was there."""
        reply, inputs = entry.content.ask(replica, entry.path, rng)
        # A name that was deleted whole numbers its versions anew.
        entries = [x for x in self._entries if x.path == entry.path]
        if reply.expect(200, 404).status == 404:
            if any(x.must_exist(reply) for x in entries):
                raise Failure(f"lost, though acknowledged: {reply}")
            return False
        _check_answer(reply, inputs, [x for x in entries if x.may_exist(reply)], entries)
        return True

    def judge_latest(self, name, reply, inputs, status=200):
        """For a call that named no version. Says whether it was served, with that `status`."""
        versions = self.entries(f"/v1/models/{name}/")
        newest = max((i for i, x in enumerate(versions) if x.must_exist(reply)), default=0)
        possible = [x for x in versions[newest:] if x.may_exist(reply)]
        if reply.expect(status, 404).status == 404:
            # The version that the call found may have been deleted under it.
            if possible and possible[0].must_exist(reply) and not _any_deleting(possible, reply):
                raise Failure(f"lost, though acknowledged: {reply}")
            return False
        if status == 200:
            _check_answer(reply, inputs, possible, versions)
        return True


def _any_deleting(entries, reply):
    return any(x.deleting <= reply.received for x in entries)


def _check_answer(reply, inputs, possible, others):
    if not possible:
        raise Failure(f"served, though deleted or never stored: {reply}")
    if not any(x.content.fits(reply, inputs) for x in possible):
        whose = [x.path for x in others if x.content.fits(reply, inputs)]
        wanted = [x.path for x in possible]
        raise Failure(f"wrong answer, that of {whose or 'nothing'} and not of {wanted}: {reply}")
