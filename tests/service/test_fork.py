"""Clients that are made, and used, before a fork."""

import asyncio
import itertools
import multiprocessing
import os
import pickle
import select
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import primd
from tests.costly import ENDLESS
from tests.servers import CACHE_DIR, environment
from tests.service.wire import RELU

FORK = multiprocessing.get_context("fork")
SPEC = {**RELU, "src": [1]}
inherited = {}  # what a pool's workers get by the fork, and not by pickling


@pytest.fixture(autouse=True)
def embedded_settings(monkeypatch):
    monkeypatch.setenv("PRIMD_CACHE_DIR", str(CACHE_DIR))
    monkeypatch.delenv("PRIMD_DATA_DIR", raising=False)


def run_inherited(argument):
    return inherited["function"](argument)


@contextmanager
def forked(function, processes=1):
    """Forks now. Yields a `map` of `function` that runs in the children."""
    inherited["function"] = function
    with FORK.Pool(processes) as pool:
        yield lambda arguments: pool.map_async(run_inherited, arguments, chunksize=1).get(60)


def echo(primitive, number):
    return int(primitive(src=[float(number)])["dst"][0])


async def async_echo(primitive, number):
    return int((await primitive(src=[float(number)]))["dst"][0])


def check_processes_get_their_own_results(client):
    relu = client.create(SPEC)
    numbers = list(range(160))
    with forked(lambda n: echo(relu, n), 4) as in_children, ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(in_children, numbers)
        assert [echo(relu, 1000 + n) - 1000 for n in numbers] == numbers
        assert theirs.result() == numbers
    with forked(lambda _: client.close()) as in_child:
        in_child([None])
    assert echo(relu, 7) == 7


def test_a_client_with_a_url(server):
    with server.client(retries=0, timeout=20) as client:
        check_processes_get_their_own_results(client)


def test_an_embedded_client_until_the_parent_closes_it():
    with primd.Client(retries=0, timeout=60) as client:
        check_processes_get_their_own_results(client)
        with forked(lambda _: client.info()["version"]) as in_child:
            assert in_child([None]) == [primd.__version__]
            client.close()
            with pytest.raises(primd.Error, match=f"process {os.getpid()} has ended") as error:
                in_child([None])
    assert error.value.code == "unreachable"


def test_an_in_process_client():
    with primd.Client(in_process=True) as client:
        check_processes_get_their_own_results(client)


def test_a_fork_while_other_threads_compile_and_compute_in_process():
    def add(size):
        x = np.ones(size, "f4")
        return set(client.execute({"kind": "sum"}, {"src.0": x, "src.1": x})["dst"])

    def keep_compiling():
        for count in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            client.execute({**RELU, "post_ops": [RELU] * (count % 32)}, src=np.ones(count, "f4"))

    done = threading.Event()
    with ThreadPoolExecutor(2) as threads, primd.Client(in_process=True) as client:
        endless = client.create(ENDLESS["reduce"])
        computing, compiling = threads.submit(endless, src=[1.5]), threads.submit(keep_compiling)
        try:
            for size in (7, 300_000, 9):
                with forked(add) as in_child:
                    assert in_child([size]) == [{2}]
        finally:
            done.set()
        compiling.result(60)
        assert add(7) == {2} and computing.running()


@pytest.mark.parametrize("place", ["url", "embedded", "in_process"])
def test_an_async_client_forked_inside_its_loop(server, place):
    async def use():
        url, in_process = server.url if place == "url" else None, place == "in_process"
        async with primd.AsyncClient(url, in_process=in_process, retries=0, timeout=60) as client:
            relu = await client.create(SPEC)
            numbers = list(range(40))
            # Each task has a new event loop, as it would in any synchronous worker.
            with forked(lambda n: asyncio.run(async_echo(relu, n)), 4) as in_children:
                *ours, theirs = await asyncio.gather(
                    *(async_echo(relu, n) for n in numbers), asyncio.to_thread(in_children, numbers)
                )
            assert ours == theirs == numbers
            with forked(lambda _: asyncio.run(client.aclose())) as in_child:
                in_child([None])
            assert await async_echo(relu, 7) == 7

    asyncio.run(use())


def test_a_fork_while_another_thread_holds_the_pools_lock(server, monkeypatch):
    inside, resume = threading.Event(), threading.Event()
    through_httpx = server.url.replace("://", "://name:password@")
    with primd.Client(through_httpx, retries=0) as client, ThreadPoolExecutor(1) as thread:
        relu = client.create(SPEC)

        def pause_once(_):
            if not inside.is_set():
                inside.set()
                resume.wait()
            return False

        # The pool asks this of its connections under its lock.
        monkeypatch.setattr("httpcore.HTTPConnection.has_expired", pause_once)
        paused = thread.submit(echo, relu, 1)
        try:
            assert inside.wait(60)
            with forked(lambda n: echo(relu, n)) as in_child:
                assert in_child([2]) == [2]
        finally:
            resume.set()
        assert paused.result() == 1


@pytest.mark.parametrize("kind", ["Client", "AsyncClient"])
def test_a_call_takes_no_import_lock_for_a_fork_to_strand(server, kind):
    script = f"""
import asyncio, sys, primd
class Spy:
    def find_spec(name, *_): print(name)
client = primd.{kind}("{server.url}")
sys.meta_path.insert(0, Spy)
result = client.execute({RELU}, src=[1.0])
print((asyncio.run(result) if asyncio.iscoroutine(result) else result)["dst"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1.]\n"


@pytest.mark.parametrize("kind", [primd.Client, primd.AsyncClient])
def test_a_server_sees_the_parent_hang_up_while_a_child_lives(kind):
    def call():
        result = client.info()
        return asyncio.run(result) if asyncio.iscoroutine(result) else result

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        client = kind(f"127.0.0.1:{listener.getsockname()[1]}", retries=0, timeout=60)
        calling = thread.submit(call)
        with listener.accept()[0] as connection:
            connection.settimeout(20)
            assert connection.recv(1 << 16).startswith(b"GET")
            with forked(abs):
                connection.sendall(b"not HTTP\r\n\r\n")
                assert isinstance(calling.exception(), primd.Error)
                assert connection.recv(1) == b""


def test_a_child_keeps_a_file_that_took_a_closed_sockets_number(server, tmp_path):
    (tmp_path / "file").write_text("intact")
    with server.client() as client:
        client.info()
    files = [(tmp_path / "file").open() for _ in range(8)]
    with forked(lambda index: files[index].read()) as in_child:
        assert in_child(range(8)) == ["intact"] * 8
    for file in files:
        file.close()


def test_the_embedded_server_outlives_a_child_but_not_its_killed_parent():
    script = """
import os, sys, primd
client = primd.Client()
client.info()
if os.fork() == 0:
    sys.exit()  # which runs the exit handlers
os.wait()
print(client.info()["version"], flush=True)
if os.fork():
    os.kill(os.getpid(), 9)
os.close(1)
sys.stdin.read()
try:
    client.info()
except primd.Error as error:
    print(error, file=sys.stderr)
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as parent:
        assert parent.stdout.readline() == f"{primd.__version__}\n"
        # Only the server still holds this pipe, so its end is the server's.
        assert select.select([parent.stdout], [], [], 30)[0]
        assert f"process {parent.pid} has ended" in parent.communicate(timeout=60)[1]


def test_errors_and_results_cross_processes(each_client):
    with forked(lambda alg: each_client.execute({**RELU, "alg": alg}, src=[-1.0, 2.0])) as in_child:
        [result] = in_child(["relu"])
        with pytest.raises(primd.Error, match="relu") as raised:
            in_child(["rellu"])
    assert result["dst"].tolist() == [0, 2] and ",exec," in result.verbose[-1]
    error = raised.value
    assert (error.status, error.code, error.field) == (422, "invalid_argument", "alg")
    stored = each_client.upload({"x": np.ones(2, "f4")})["x"]
    assert pickle.loads(pickle.dumps(stored)) == stored
