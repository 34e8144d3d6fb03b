"""Actors that load and delete the versions of models, and that call them meanwhile."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import ClassVar

from tests.soak.actor import Actor
from tests.soak.cluster import Lost
from tests.soak.contents import Lookup, integers, pick
from tests.soak.messages import call, require

NAMES = ("a", "b", "c")
FORMS = ("onnx", "spec")
_MAX_VERSIONS = 3


class Owner(Actor):
    """The only one to change its model, so it knows what number each version must get."""

    WEIGHTS: ClassVar = {"load": 10, "load_again": 1, "delete_version": 3, "delete_model": 1}
    COUNTS = ("load onnx", "load spec", "delete version", "delete model")
    PAUSE_SECONDS = 0.2

    def __init__(self, cluster, ledger, rng, name, query=""):
        super().__init__(cluster, ledger, rng)
        self.name, self.path, self._query, self._next = name, f"/v1/models/{name}", query, 1

    def versions(self):
        return self.ledger.live(f"{self.path}/")

    def new_content(self):
        return Lookup(self.rng, pick(self.rng, FORMS))

    def load(self, replica):
        if len(self.versions()) >= _MAX_VERSIONS:
            self.delete_version(replica, self.versions()[0])
        content, self._next = self.new_content(), self._next if self.versions() else 1
        body, numbers = content.body(), [int(x.last_part) for x in self.versions()]
        entry = self.ledger.add(f"{self.path}/versions/{self._next}", content)
        try:
            reply = replica.ask("PUT", self.path + self._query, body).expect(201)
        except Lost:
            self.count("change lost to a kill")
            reply = self.cluster.steady.ask("GET", entry.path).expect(200, 404)
            if reply.status == 404:
                entry.deleting, entry.deleted = entry.storing, time.monotonic()
                return
        entry.stored, found = time.monotonic(), reply.json()
        wanted = (self._next, [*numbers, self._next])
        require((found["version"], found["versions"]) == wanted, f"not {wanted}: {reply}")
        self._next += 1
        self.count(f"load {content.form}")

    def load_again(self, replica):
        """What equals the latest version makes no new one."""
        for latest in self.versions()[-1:]:
            reply = replica.ask("PUT", self.path + self._query, latest.content.body()).expect(200)
            require(reply.json()["version"] == int(latest.last_part), f"another version: {reply}")
            self.count("load again")

    def delete_version(self, replica, entry=None):
        if versions := self.versions():
            entry = entry or pick(self.rng, versions)
            if self.remove(replica, entry.path, [entry]):
                self.count("delete version")

    def delete_model(self, replica):
        if self.versions() and self.remove(replica, self.path, self.versions()):
            self.count("delete model")


class Rivals(Actor):
    """Loads one name through both replicas at once. Neither version may overwrite the other."""

    WEIGHTS: ClassVar = {"race": 1}
    COUNTS = ("load on both at once",)
    PAUSE_SECONDS, PATH = 1.0, "/v1/models/contested"

    def __init__(self, *common):
        super().__init__(*common)
        self._pool = ThreadPoolExecutor(2)

    def race(self, _):
        steady, replicas = self.cluster.steady, self.cluster.running()
        contents = [Lookup(self.rng, pick(self.rng, FORMS)) for _ in replicas]
        bodies, inputs = [x.body() for x in contents], Lookup.inputs(self.rng)
        self.finish()
        pairs = zip(replicas, bodies, strict=True)
        loads = [self._pool.submit(x.ask, "PUT", self.PATH, body) for x, body in pairs]
        wait(loads)
        for load, content in zip(loads, contents, strict=True):
            path = f"{self.PATH}/versions/{load.result().expect(201).json()['version']}/execute"
            steady.ask("POST", path, call(inputs)).check(content.answer(**inputs))
        if len(replicas) == 2:
            self.count("load on both at once")

    def finish(self):
        self.cluster.steady.ask("DELETE", self.PATH).expect(204, 404)


class Caller(Actor):
    """Nearly every call has a shape that its version has not seen."""

    WEIGHTS: ClassVar = {"latest": 6, "stored": 6, "deleted": 1, "bad_index": 1, "unstored": 1}
    COUNTS = ("call latest", "call by version or id", "find deleted", "bad index", "call a spec")

    def latest(self, replica):
        name, inputs = pick(self.rng, NAMES), Lookup.inputs(self.rng)
        path = pick(self.rng, ("/v1/models/{}/execute", "/v2/models/{}/infer")).format(name)
        if self.ledger.judge_latest(name, replica.ask("POST", path, call(inputs)), inputs):
            self.count("call latest")

    def stored(self, replica):
        entries = self.ledger.live()
        if entries and self.ledger.probe(replica, pick(self.rng, entries), self.rng):
            self.count("call by version or id")

    def deleted(self, replica):
        entries = self.ledger.lately_deleted(4)
        if entries and not self.ledger.probe(replica, pick(self.rng, entries), self.rng):
            self.count("find deleted")

    def bad_index(self, replica):
        name, inputs = pick(self.rng, NAMES), Lookup.inputs(self.rng)
        inputs["ids"][-1, -1] = 10**6
        reply = replica.ask("POST", f"/v1/models/{name}/execute", call(inputs))
        if self.ledger.judge_latest(name, reply, inputs, 422):
            self.count("bad index")

    def unstored(self, replica):
        rows, depth = self.rng.integers(1, 200, 2)
        src, weights = integers(self.rng, rows, depth), integers(self.rng, depth, 64)
        body = call({"src": src, "weights": weights}, {"kind": "matmul"})
        replica.ask("POST", "/v1/execute", body).check(src @ weights)
        self.count("call a spec")
