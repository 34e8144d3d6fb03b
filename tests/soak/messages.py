"""Requests and replies, built and read without primd's client, whose retries would hide faults."""

import json
from typing import NamedTuple

import numpy as np

_LENGTH = "Inference-Header-Content-Length"
_DATATYPES = {"float32": "FP32", "int32": "INT32"}


class Failure(Exception):
    """primd did what it must not."""


def require(condition, cause):
    if not condition:
        raise Failure(cause)


class Body(NamedTuple):
    content: bytes
    headers: dict


EMPTY = Body(b"", {})


def message(inputs, primitive=None, **parameters):
    entries = [
        {
            "name": name,
            "datatype": _DATATYPES[x.dtype.name],
            "shape": x.shape,
            "parameters": {"binary_data_size": x.nbytes},
        }
        for name, x in inputs.items()
    ]
    text = json.dumps({"parameters": parameters or None, "primitive": primitive, "inputs": entries})
    content = b"".join([text.encode(), *(x.tobytes() for x in inputs.values())])
    return Body(content, {_LENGTH: str(len(text))})


def call(inputs, primitive=None, **parameters):
    return message(inputs, primitive, binary_data_output=True, **parameters)


class Reply:
    """The server acted on the request at some time between `sent` and `received`."""

    def __init__(self, request, response, content, sent, received):
        self.request, self.status, self.content = request, response.status, content
        self.sent, self.received = sent, received
        self._length = int(response.getheader(_LENGTH, len(content)))

    def __str__(self):
        return f"{self.request} gave {self.status} {self.content[: min(self._length, 400)]!r}"

    def expect(self, *statuses):
        if self.status not in statuses:
            raise Failure(f"unexpected status, in place of {statuses}: {self}")
        return self

    def json(self):
        return json.loads(self.content[: self._length])

    def holds(self, expected):
        """Whether the one output is exactly this."""
        (output,) = self.json()["outputs"]
        if (output["datatype"], tuple(output["shape"])) != ("FP32", expected.shape):
            return False
        return np.array_equal(np.frombuffer(self.content, "f4", -1, self._length), expected.ravel())

    def check(self, expected):
        if not self.expect(200).holds(expected):
            raise Failure(f"wrong answer: {self}")
