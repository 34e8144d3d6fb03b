"""The Python clients and the command line, as users meet them."""

import asyncio
import json
import os
import select
import socket
import subprocess
import sys

import numpy as np
import pytest

import primd
from tests.servers import PRIMD, environment
from tests.service.wire import RELU, X, Y


def command(*arguments, cwd):
    return subprocess.run(
        [*PRIMD, *arguments], cwd=cwd, env=environment(), capture_output=True, text=True
    )


def test_large_and_awkward_arrays(client):
    x = np.random.default_rng(0).standard_normal((1500, 700), "f4")
    for view in (x, x.T, x[::-3], x.astype(">f4"), x[:0]):
        result = client.execute(RELU, src=view)
        np.testing.assert_array_equal(result["dst"], np.maximum(view, 0))
    assert client.execute(RELU, src=[-1.0, 2.0])["dst"].tolist() == [0, 2]
    assert client.execute({**RELU, "alpha": np.float32(0.5)}, src=-2.0)["dst"].tolist() == [-1]


def test_a_refusal_is_an_error(client):
    with pytest.raises(primd.Error, match="gelu_erf") as error:
        client.execute({"kind": "eltwise", "alg": "gelu"}, src=X)
    assert (error.value.status, error.value.code, error.value.field) == (
        422,
        "invalid_argument",
        "alg",
    )


def test_no_server_is_an_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with (
            primd.Client(url, retries=1) as client,
            pytest.raises(primd.Error, match="primd serve"),
        ):
            client.info()


def test_the_async_client_mirrors_the_blocking_one(server):
    async def use():
        async with primd.AsyncClient(server.url) as client:
            dense = await client.create({"kind": "matmul", "src": [2, 3]}, {"weights": np.eye(3)})
            return await asyncio.gather(
                *(dense(src=X * i) for i in range(8)), client.execute(RELU, src=X)
            )

    *scaled, relu = asyncio.run(use())
    np.testing.assert_array_equal([r["dst"] for r in scaled], [X * i for i in range(8)])
    np.testing.assert_array_equal(relu["dst"], Y)
    public = [{n for n in dir(c) if n[0] != "_"} for c in (primd.Client, primd.AsyncClient)]
    assert public[0] ^ public[1] == {"close", "aclose"}


def test_the_embedded_server_is_private_and_ends_with_its_parent(tmp_path):
    (tmp_path / "schemas.py").write_text("raise SystemExit('the user has a schemas module too')")
    script = f"""
import os, sys, primd
client = primd.Client()
print(client.execute({RELU}, src=[-1.0, 2.0])["dst"].tolist(), "numba" in sys.modules, flush=True)
os.kill(os.getpid(), 9)
"""
    settings = environment() | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, env=settings, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.readline() == b"[0.0, 2.0] False\n"
        # The server inherited this pipe, so its end is the server's.
        assert select.select([parent.stdout], [], [], 60)[0]
        assert os.read(parent.stdout.fileno(), 1) == b""


@pytest.mark.parametrize("embedded", [True, False])
def test_run(server, tmp_path, embedded):
    (tmp_path / "spec.json").write_text(json.dumps(RELU), "utf-8-sig")
    np.save(tmp_path / "x.npy", X)
    where = [] if embedded else ["--url", server.url]
    done = command("run", "spec.json", "src=x.npy", "-o", "y.npy", *where, cwd=tmp_path)
    assert ",exec,cpu,eltwise," in done.stdout, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), Y)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.json"], "absent.json: No such file"),
        (["run", json.dumps(RELU), "x.npy"], "src=x.npy"),
        (["serve", "--port", "many"], "--port or PRIMD_PORT"),
        (["serve", "--max-isa", "mmx", "--data-dir", "data"], "avx2"),
    ],
)
def test_commands_explain_their_failures(tmp_path, arguments, words):
    done = command(*arguments, cwd=tmp_path)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
