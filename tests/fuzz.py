"""Mutation fuzzing of every parser: any input gives a result or a refusal, in linear time.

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

from primd import Error
from primd.engine.catalog import describe
from primd.engine.workbench.logs import LogAnalysis
from primd.schemas.errors import Refusal
from primd.service.http.body import Body
from primd.service.http.messages import read_upload
from primd.service.settings import Settings
from tests.cases import KNOWN_ANSWERS, PASTED
from tests.cases.problem_strings import PASTED_COMMANDS, PROBLEMS
from tests.service.wire import X, binary_message, npy

_WORDS = [
    *(b"", b"0", b"-1", b"1", b"99999999999", b"9" * 30, b"1e999", b"0.5", b"null", b"true", b"[]"),
    *(b"{}", b'""', b",", b":", b"x", b"+", b" ", b"\n", b"\xff", b"\xc2\xb2", b"'", b"_", b"NaN"),
]
# Long runs of these go into the seeds. A quadratic pattern takes many seconds over one.
UNITS = [
    *(bytes([c]) for c in b" \t\r\n\\'\"`#$,:;+-_.|>[{019axnR\0\xff"),
    *(
        b"\r\n",
        b" \n",
        b"\\\n",
        b"1x",
        b"1:",
        b"1,",
        b"a:",
        b"a_",
        b"8a",
        b"ic1",
        b"f32:",
        b"\x1b[",
    ),
    *(b"+relu", b" --dt=f32", b" benchdnn", b"onednn_verbose,", b"--b\r\n", "🆎".encode()),
]
RUN_BYTES = 100_000  # just within the limit on a problem string
MAX_CPU_SECONDS = 2.0
_SETTINGS = Settings(data_dir=tempfile.gettempdir(), max_body_bytes=1 << 20)
_FORM = b'--b\r\nContent-Disposition: form-data; name="src"\r\n\r\n' + npy(X) + b"\r\n--b--\r\n"


def mutated(content, seeds, rng):
    pieces = re.findall(rb"[0-9]+|[A-Za-z_]+|.", content, re.S)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(pieces))
        borrowed = rng.choice(re.findall(rb"\w+", rng.choice(seeds)))
        pieces[at] = rng.choice([rng.choice(_WORDS), borrowed, pieces[at] + rng.choice(_WORDS)])
    return b"".join(pieces[: None if rng.random() < 0.9 else rng.randrange(len(pieces))])


def stretched(content, unit, rng):
    """With a long run of `unit` at an end, or between two of its words."""
    edges = [match.start() for match in re.finditer(rb"\b", content)]
    at = rng.choice([0, len(content), *rng.choices(edges, k=6)])
    return content[:at] + unit * (RUN_BYTES // len(unit)) + content[at:]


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
    except (ValueError, RecursionError):  # the service's own reader bounds the depth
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
    "spec": (spec, [json.dumps(case["spec"]).encode() for case in KNOWN_ANSWERS]),
    "tag": (
        lambda text: describe(
            {"kind": "reorder", "src": {"dims": [2, 9, 3, 4], "tag": text.decode("latin-1")}}
        ),
        [b"nChw8c", b"ABcd8b16a2b", b"axb", b"hwio"],
    ),
    "problem": (
        lambda text: describe({"problem": text.decode(errors="replace")}),
        [*(text.encode() for text in (*PROBLEMS, *PASTED_COMMANDS)), *_LINES],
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


def fuzz(target, rng, unit=None):
    """One mutated seed, or one with a long run of `unit`."""
    seeds = TARGETS[target][1]
    seed = rng.choice(seeds)
    return outcome(target, stretched(seed, unit, rng) if unit else mutated(seed, seeds, rng))


def outcome(target, content):
    start, result = time.thread_time(), "read"
    try:
        try:
            TARGETS[target][0](content)
        except (Refusal, Error):
            result = "refused"
        seconds = time.thread_time() - start
        assert seconds < MAX_CPU_SECONDS, f"{len(content):,} bytes took {seconds:.1f} s"
    except Exception as error:
        shown = content if len(content) < 2000 else content[:1000] + b"..." + content[-1000:]
        error.add_note(f"{target}: {shown!r}")
        raise
    return result


def main(seconds="60", seed="0"):
    rng, deadline, runs, faults = random.Random(seed), time.monotonic() + float(seconds), 0, set()
    while time.monotonic() < deadline:
        runs += 1
        try:
            fuzz(rng.choice(list(TARGETS)), rng, rng.choice(UNITS) if runs % 50 == 0 else None)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (key := (place.filename, place.lineno)) not in faults:
                faults.add(key)
                print(*key, repr(error), *error.__notes__, flush=True)
    print(f"{runs} inputs, {len(faults)} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
