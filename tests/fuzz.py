"""Mutation fuzzing of every parser: any input gives a result or a refusal.

python -m tests.fuzz [SECONDS] [SEED]
"""

import asyncio
import json
import random
import re
import sys
import tempfile
import time
import traceback

import safetensors.numpy

from engine.catalog import describe
from engine.logs import LogAnalysis
from primd import Error
from schemas.errors import Refusal
from service.body import Body
from service.messages import read_upload
from service.settings import Settings
from tests.engine.test_notation import PASTED, PROBLEMS
from tests.service.test_cases import CASES
from tests.service.wire import X, binary_message, npy

_WORDS = [
    *(b"", b"0", b"-1", b"1", b"99999999999", b"9" * 30, b"1e999", b"0.5", b"null", b"true", b"[]"),
    *(b"{}", b'""', b",", b":", b"x", b"+", b" ", b"\n", b"\xff", b"\xc2\xb2", b"'", b"_", b"NaN"),
]
_SETTINGS = Settings(data_dir=tempfile.gettempdir(), max_body_bytes=1 << 20)
_FORM = b'--b\r\nContent-Disposition: form-data; name="src"\r\n\r\n' + npy(X) + b"\r\n--b--\r\n"


def mutated(content, seeds, rng):
    pieces = re.findall(rb"[0-9]+|[A-Za-z_]+|.", content, re.S)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(pieces))
        borrowed = rng.choice(re.findall(rb"\w+", rng.choice(seeds)))
        pieces[at] = rng.choice([rng.choice(_WORDS), borrowed, pieces[at] + rng.choice(_WORDS)])
    return b"".join(pieces[: None if rng.random() < 0.9 else rng.randrange(len(pieces))])


def upload(content, headers):
    async def read():
        async def receive():
            return {"type": "http.request", "body": content}

        body = Body(headers, receive, _SETTINGS, lambda _: None)
        await (await read_upload(headers, body, _SETTINGS)).read_tensors()

    asyncio.run(read())


def spec(content):
    try:
        document = json.loads(content)
    except ValueError:
        return
    describe(document)


def log(content):
    analysis = LogAnalysis()
    analysis.feed(content)
    json.dumps(analysis.report(), allow_nan=False)


def framing(content):
    upload(content, {"inference-header-content-length": str(max(len(content) - X.nbytes, 0))})


_LINES = [line.encode() for line in PASTED.splitlines() if "_verbose" in line]
TARGETS = {
    "spec": (spec, [json.dumps(case["spec"]).encode() for case in CASES]),
    "tag": (
        lambda text: describe(
            {"kind": "reorder", "src": {"dims": [2, 9, 3, 4], "tag": text.decode("latin-1")}}
        ),
        [b"nChw8c", b"ABcd8b16a2b", b"axb", b"hwio"],
    ),
    "problem": (
        lambda text: describe({"problem": text.decode(errors="replace")}),
        [*map(str.encode, PROBLEMS), *_LINES],
    ),
    "log": (log, _LINES),
    "file": (
        lambda content: upload(content, {}),
        [npy(X), npy(X.T), safetensors.numpy.save({"a": X, "b": X})],
    ),
    "form": (
        lambda content: upload(content, {"content-type": "multipart/form-data; boundary=b"}),
        [_FORM],
    ),
    "framing": (
        framing,
        [
            binary_message()["content"],
            binary_message(b" " * 24, parameters={}, data=X.tolist())["content"],
        ],
    ),
}


def fuzz(target, rng):
    seeds = TARGETS[target][1]
    content = mutated(rng.choice(seeds), seeds, rng)
    try:
        TARGETS[target][0](content)
    except (Refusal, Error):
        return "refused"
    except Exception as error:
        error.add_note(f"{target}: {content!r}")
        raise
    return "read"


def main(seconds="60", seed="0"):
    rng, deadline, runs, faults = random.Random(seed), time.monotonic() + float(seconds), 0, set()
    while time.monotonic() < deadline:
        runs += 1
        try:
            fuzz(rng.choice(list(TARGETS)), rng)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (key := (place.filename, place.lineno)) not in faults:
                faults.add(key)
                print(*key, repr(error), *error.__notes__, flush=True)
    print(f"{runs} inputs, {len(faults)} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
