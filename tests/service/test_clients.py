"""The Python clients and the command line, as users meet them."""

import asyncio
import json
import os
import select
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primd
from tests.servers import environment, local_client, run_primd
from tests.service.wire import RELU, X, Y


def test_large_and_awkward_arrays(each_client):
    x = np.random.default_rng(0).standard_normal((1500, 700), "f4")
    for view in (x, x.T, x[::-3], x.astype(">f4"), x[:0]):
        result = each_client.execute(RELU, src=view)
        np.testing.assert_array_equal(result["dst"], np.maximum(view, 0))
    assert each_client.execute(RELU, src=[-1.0, 2.0])["dst"].tolist() == [0, 2]
    assert each_client.execute({**RELU, "alpha": np.float32(0.5)}, src=-2.0)["dst"].tolist() == [-1]


def test_a_refusal_is_an_error(each_client):
    with pytest.raises(primd.Error, match="gelu_erf") as error:
        each_client.execute({"kind": "eltwise", "alg": "gelu"}, src=X)
    assert (error.value.status, error.value.code, error.value.field) == (
        422,
        "invalid_argument",
        "alg",
    )


def test_an_unnamed_input_or_an_unfinished_graph_is_told_what_to_pass(each_client):
    with pytest.raises(TypeError, match="src=x"):
        each_client.execute(RELU, X)
    with pytest.raises(TypeError, match="src=x"):
        each_client.create({**RELU, "src": X.shape})(X)
    g = primd.Graph()
    for unfinished in (g, -g.input("x", [2])):
        with pytest.raises(TypeError, match=r"graph\.spec"):
            each_client.create(unfinished)


def test_inputs_are_never_written_nor_returned(each_client):
    spec = {"kind": "reorder", "post_ops": [{"kind": "sum"}]}
    x, addend = X.copy(), np.ones_like(X)
    first, second = (each_client.execute(spec, src=x, dst=addend)["dst"] for _ in range(2))
    np.testing.assert_array_equal([first, second, x, addend], [X + 1, X + 1, X, np.ones_like(X)])
    same = each_client.execute({"kind": "reorder"}, src=x)["dst"]
    assert same.flags.writeable and not np.shares_memory(same, x)
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize("size", [3, 1 << 18])
def test_what_is_stored_is_a_copy(each_client, size):
    ones, addend = np.ones(size, "f4"), np.full(size, 41, "f4")
    stored = each_client.upload({"x": ones})["x"]
    add = each_client.create({"kind": "binary", "alg": "add", "src0": [size]}, {"src1": addend})
    ones[:] = addend[:] = 0
    assert set(add(src0=stored)["dst"]) == {42}


def test_threads_share_a_client(each_client):
    def work(number):
        x = np.full(200_000 if number % 8 == 0 else 1 + number % 5, number, "f4")
        return set(each_client.execute(RELU, src=x)["dst"]) == {number}

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(64)))


def test_no_server_is_an_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with (
            primd.Client(url, retries=1) as client,
            pytest.raises(primd.Error, match="primd serve"),
        ):
            client.info()


@pytest.mark.parametrize("in_process", [False, True], ids=["url", "in_process"])
def test_the_async_client_mirrors_the_blocking_one(server, in_process):
    async def use():
        url = None if in_process else server.url
        async with local_client(primd.AsyncClient, url=url, in_process=in_process) as client:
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
    done = run_primd("run", "spec.json", "src=x.npy", "-o", "y.npy", *where, cwd=tmp_path)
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
    done = run_primd(*arguments, cwd=tmp_path)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
