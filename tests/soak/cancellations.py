"""An actor that closes its connection in the middle of calls, loads and uploads."""

from typing import ClassVar

import numpy as np

from tests.costly import NORM
from tests.soak.actor import Actor
from tests.soak.contents import Lookup, Tensor, pick
from tests.soak.messages import call, require
from tests.soak.models import FORMS, NAMES

_ABANDONED = "/v1/models/abandoned"


class Quitter(Actor):
    WEIGHTS: ClassVar = {"call": 6, "endless_call": 1, "half_call": 2, "half_upload": 2, "load": 1}
    COUNTS = ("cancel a call", "cancel an endless call", "cancel mid-upload", "cancel a load")
    PAUSE_SECONDS = 0.04

    def __init__(self, *common):
        super().__init__(*common)
        self._models = [Lookup(self.rng, form) for form in FORMS * 2]

    def call(self, replica, share=1.0):
        path, body = f"/v1/models/{pick(self.rng, NAMES)}/execute", call(Lookup.inputs(self.rng))
        replica.hang_up("POST", path, body, self.rng.uniform(0, 0.01), share)
        self.count("cancel a call")

    def half_call(self, replica):
        self.call(replica, self.rng.random())

    def endless_call(self, replica):
        """If it were not stopped, its server would not be idle at the end."""
        body = call({"src": np.ones(1, "f4")}, NORM)
        replica.hang_up("POST", "/v1/execute", body, self.rng.uniform(0.01, 0.08))
        self.count("cancel an endless call")

    def half_upload(self, replica):
        """It is not in the ledger, so the last audit fails if anything of it is stored."""
        request = ("POST", "/v1/tensors", Tensor(self.rng).body())
        if self.rng.random() < 0.5:
            request = ("PUT", "/v1/models/half", pick(self.rng, self._models).body())
        replica.hang_up(*request, self.rng.uniform(0, 0.01), self.rng.random())
        self.count("cancel mid-upload")

    def load(self, replica):
        """It may be published at any later time, or never, but only whole."""
        self.finish()
        body, inputs = pick(self.rng, self._models).body(), Lookup.inputs(self.rng)
        replica.hang_up("PUT", _ABANDONED, body, self.rng.uniform(0, 0.15))
        self.count("cancel a load")
        reply = self.cluster.steady.ask("POST", f"{_ABANDONED}/execute", call(inputs))
        if reply.expect(200, 404).status == 200:
            require(any(x.fits(reply, inputs) for x in self._models), f"wrong answer: {reply}")

    def finish(self):
        self.cluster.steady.ask("DELETE", _ABANDONED).expect(204, 404)
