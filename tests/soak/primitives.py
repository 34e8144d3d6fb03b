"""The one actor that stores and deletes tensors, and primitives that bind them."""

import time
from typing import ClassVar

from tests.soak.actor import Actor
from tests.soak.cluster import Lost
from tests.soak.contents import Product, Tensor, pick
from tests.soak.messages import require

TENSORS, PRIMITIVES = "/v1/tensors", "/v1/primitives"
_MAX_TENSORS = 5


def listed(replica, route, key="id"):
    reply = replica.ask("GET", f"{route}?limit=1000").expect(200)
    items = reply.json()["items"]
    require(not any("error" in x for x in items), f"damaged: {reply}")
    return {f"{route}/{x[key]}": x for x in items}


class Keeper(Actor):
    WEIGHTS: ClassVar = {"upload": 3, "create": 4, "delete": 2}
    COUNTS = ("upload", "create", "delete tensor", "delete primitive", "keep a bound tensor")
    PAUSE_SECONDS = 0.05

    def upload(self, replica):
        if len(self.ledger.live(TENSORS)) < _MAX_TENSORS:
            self._store(replica, TENSORS, Tensor(self.rng), "upload")

    def create(self, replica):
        if free := [x for x in self.ledger.live(TENSORS) if not self._binders(x)]:
            tensor = pick(self.rng, free)
            product = Product(self.rng, tensor.last_part, tensor.content.array)
            self._store(replica, PRIMITIVES, product, "create")

    def delete(self, replica):
        if len(tensors := self.ledger.live(TENSORS)) < _MAX_TENSORS:
            return
        tensor = pick(self.rng, tensors)
        for primitive in self._binders(tensor):
            replica.ask("DELETE", tensor.path).expect(409)
            self.count("keep a bound tensor")
            if not self.remove(replica, primitive.path, [primitive]):
                return
            self.count("delete primitive")
        if self.remove(self.cluster.pick(self.rng), tensor.path, [tensor]):
            self.count("delete tensor")

    def _binders(self, tensor):
        return [x for x in self.ledger.live(PRIMITIVES) if x.content.tensor_id == tensor.last_part]

    def _store(self, replica, route, content, operation):
        try:
            found = replica.ask("POST", route, content.body()).expect(200, 201).json()
            paths = [f"{route}/{(found['tensors']['w'] if route == TENSORS else found)['id']}"]
        except Lost:
            self.count("change lost to a kill")
            known = {x.path for x in self.ledger.live(route)}
            paths = listed(self.cluster.steady, route).keys() - known
        for path in paths:
            entry = self.ledger.add(path, content)
            entry.stored = time.monotonic()
            self.ledger.probe(self.cluster.steady, entry, self.rng)
            self.count(operation)
