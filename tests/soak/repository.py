"""An actor that changes the model repository, and calls its model throughout."""

import time
from shutil import rmtree
from typing import ClassVar

from tests.soak.actor import Actor
from tests.soak.cluster import TIMEOUT_SECONDS
from tests.soak.contents import Lookup
from tests.soak.messages import call, require

_KEPT = 3  # so that a replica which is starting still finds what it has listed


class Publisher(Actor):
    """No call may fail, or go back to an older version."""

    WEIGHTS: ClassVar = {"publish": 3, "publish_broken": 1}
    COUNTS = ("repository version", "broken repository version", "repository call")
    PAUSE_SECONDS = 0.5

    def __init__(self, *common):
        super().__init__(*common)
        self._folder, self._contents = self.cluster.repository / "shelf", {}
        self._next, self._seen = 1, {}  # the last version that each replica gave
        self._folder.mkdir(parents=True)
        self._write(is_whole=True)

    def publish(self, replica):
        for old in sorted(self._folder.iterdir(), key=lambda x: int(x.name))[:-_KEPT]:
            rmtree(old)
        number = self._write(is_whole=True)
        self._call_until(replica, lambda: self._seen[replica] == number)
        self.count("repository version")

    def publish_broken(self, replica):
        number = self._write(is_whole=False)

        def is_reported():
            index = replica.ask("POST", "/v2/repository/index").expect(200).json()
            found = [(x["name"], x.get("version"), x["state"]) for x in index]
            return ("shelf", str(number), "UNAVAILABLE") in found

        try:
            self._call_until(replica, is_reported)
        finally:
            rmtree(self._folder / str(number))
        self.count("broken repository version")

    def finish(self):
        rmtree(self._folder)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for replica in self.cluster.running():
            while replica.ask("GET", "/v1/models/shelf").status != 404:
                require(time.monotonic() < deadline, f"{replica.name} serves a removed model")
                time.sleep(0.05)

    def _write(self, is_whole):
        number, content = self._next, Lookup(self.rng, "onnx")
        self._next += 1
        if is_whole:
            self._contents = {n: x for n, x in self._contents.items() if n > number - 50}
            self._contents[number] = content
        (draft := self.cluster.folder / "draft").mkdir()
        (draft / "model.onnx").write_bytes(content.body().content[: None if is_whole else 500])
        draft.rename(self._folder / str(number))
        return number

    def _call_until(self, replica, is_done):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            inputs = Lookup.inputs(self.rng)
            reply = replica.ask("POST", "/v2/models/shelf/infer", call(inputs)).expect(200)
            number = int(reply.json()["model_version"])
            require(number >= self._seen.get(replica, 0), f"an older version: {reply}")
            require(number in self._contents, f"a broken version: {reply}")
            reply.check(self._contents[number].answer(**inputs))
            self._seen[replica] = number
            self.count("repository call")
            if is_done():
                return
            require(time.monotonic() < deadline, f"{replica.name} does not follow the repository")
            time.sleep(0.03)
