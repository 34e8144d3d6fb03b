"""What only a client with the engine in its own process has to get right."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primd
from tests.allocations import peak_bytes
from tests.costly import NORM, SLOW_TO_PLAN
from tests.servers import environment, local_client
from tests.service.wire import RELU, X, Y

MAXIMUM = {"kind": "reduction", "alg": "max", "axes": [0]}


def new_client(kind=primd.Client, timeout=60, **settings):
    return local_client(kind, settings, in_process=True, timeout=timeout)


def second_peak(call):
    """The first call also plans."""
    call()
    return peak_bytes(call)


def test_a_contiguous_input_is_not_copied(in_process):
    x = np.arange(1 << 20, dtype="f4")
    x.flags.writeable = False
    maximum = in_process.create({**MAXIMUM, "src": x.shape})
    assert maximum(src=x)["dst"] == x[-1]
    assert second_peak(lambda: maximum(src=x)) < x.nbytes / 16
    assert second_peak(lambda: maximum(src=x.reshape(1, -1))) < x.nbytes / 16
    assert second_peak(lambda: in_process.execute(MAXIMUM, src=x)) < x.nbytes / 16
    assert second_peak(lambda: maximum(src=x[::-1])) > x.nbytes  # so a copy would show


def test_no_input_is_kept(in_process):
    x = np.ones(12345, "f4")
    reference = weakref.ref(x)
    for _ in range(2):
        in_process.execute(RELU, src=x)
    del x
    assert reference() is None


@pytest.mark.parametrize("option", [{"url": "127.0.0.1:1"}, {"api_key": "k"}, {"retries": 5}])
@pytest.mark.parametrize("kind", [primd.Client, primd.AsyncClient])
def test_options_for_a_server_are_refused(kind, option):
    with pytest.raises(ValueError, match=f"leave out `{next(iter(option))}`"):
        kind(in_process=True, **option)


def test_settings_come_from_the_environment(tmp_path):
    with new_client(data_dir=tmp_path, max_body_bytes=100) as first:
        id = first.create({"kind": "matmul", "src": [2, 3]}, {"weights": np.eye(3)}).id
        with pytest.raises(primd.Error, match="PRIMD_MAX_BODY_BYTES"):
            first.execute(RELU, src=np.ones(26, "f4"))
    with new_client(data_dir=tmp_path) as second:
        np.testing.assert_array_equal(second.primitive(id)(src=X)["dst"], X)
    for settings, words in [({"num_threads": 0}, "PRIMD_NUM_THREADS"), ({"max_isa": "x"}, "avx2")]:
        with pytest.raises(primd.Error, match=words):
            new_client(**settings)


def test_the_store_has_a_limit_and_deleting_makes_room():
    with new_client(max_store_bytes=100) as client:
        stored = client.upload({"x": np.zeros(20, "f4")})["x"]
        with pytest.raises(primd.Error, match="PRIMD_MAX_STORE_BYTES"):
            client.upload({"x": np.ones(20, "f4")})
        client.delete_tensor(stored)
        assert client.upload({"x": np.ones(20, "f4")})["x"].shape == (20,)


def test_closing_ends_the_threads_and_leaves_another_client_working():
    before, x = set(threading.enumerate()), np.ones(1 << 20, "f4")
    first, second = new_client(num_threads=5), new_client(num_threads=5)
    relu = first.create({**RELU, "src": [2, 3]})
    with pytest.raises(primd.Error, match="no primitive"):
        second.primitive(relu.id)
    first.close()
    first.close()
    for call in (first.info, lambda: relu(src=X), lambda: first.execute(RELU, src=X)):
        with pytest.raises(RuntimeError, match="has been closed"):
            call()
    assert second.execute(RELU, src=x)["dst"].all()
    second.close()
    assert set(threading.enumerate()) <= before


def test_a_client_that_is_dropped_ends_its_threads():
    before, client = set(threading.enumerate()), new_client(num_threads=5)
    client.execute(RELU, src=X)
    started = set(threading.enumerate()) - before
    del client
    gc.collect()
    for thread in started:
        thread.join(30)
    assert started and not any(thread.is_alive() for thread in started)


def test_closing_stops_a_running_call():
    """The call would take hours, so returning at all shows that it was stopped."""
    with ThreadPoolExecutor(1) as thread, new_client() as client:
        running = thread.submit(client.create(NORM), src=[1.5])
        np.testing.assert_array_equal(client.execute(RELU, src=X)["dst"], Y)
    with pytest.raises(RuntimeError, match="has been closed"):
        running.result()


@pytest.mark.parametrize(
    ("limit", "words", "status", "code"),
    [
        ({"timeout": 0.2}, "`timeout`", None, "unreachable"),
        ({"max_call_seconds": 0.2}, "PRIMD_MAX_CALL_SECONDS", 504, "timed_out"),
    ],
)
def test_a_deadline_stops_a_call_and_a_creation(limit, words, status, code):
    with new_client(**limit) as client:
        for call in (lambda: client.execute(NORM, src=[1.5]), lambda: client.create(SLOW_TO_PLAN)):
            with pytest.raises(primd.Error, match=words) as error:
                call()
            assert (error.value.status, error.value.code) == (status, code)


def test_the_async_client_frees_its_loop_and_stops_cancelled_work():
    async def use():
        async with new_client(primd.AsyncClient, num_threads=5) as client:
            endless = await client.create(NORM)
            cancelled, left = (asyncio.create_task(endless(src=[1.5])) for _ in range(2))
            np.testing.assert_array_equal((await client.execute(RELU, src=X))["dst"], Y)
            cancelled.cancel()
            await asyncio.wait([cancelled])
            while len(client._transport._deadlines._due) > 1:  # the calls that are running
                await asyncio.sleep(0.01)
        for call in (left, client.info()):
            with pytest.raises(RuntimeError, match="has been closed"):
                await call

    before = set(threading.enumerate())
    asyncio.run(asyncio.wait_for(use(), 30))
    assert set(threading.enumerate()) <= before


HOST = f"""
import atexit, gc, os, signal, sys, threading, time
import primd
assert not {{"numba", "llvmlite", "torch", "pydantic", "fastapi"}} & set(sys.modules)
import numba

def settings():
    config = {{name: x for name, x in vars(numba.config).items() if name.isupper()}}
    return config, dict(os.environ), signal.getsignal(signal.SIGINT), sys.getswitchinterval()

def relu(size):
    print(client.execute({RELU}, src=[2.0] * size)["dst"][0], flush=True)

def interrupt():
    while time.process_time() < began + 0.2:  # until the kernel is running
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

atexit.register(relu, 3)
signal.signal(signal.SIGINT, signal.default_int_handler)
before = settings()
client = primd.Client(in_process=True)
endless, began = client.create({NORM}), time.process_time()
threading.Thread(target=interrupt).start()
try:
    endless(src=[1.5])
except KeyboardInterrupt:
    relu(1)
gc.disable()  # Python would report an interrupt inside a finalizer, and not raise it
signal.signal(signal.SIGALRM, signal.default_int_handler)
for microseconds in range(10, 1000, 3):  # wherever an interrupt falls, no lock stays held
    try:
        signal.setitimer(signal.ITIMER_REAL, microseconds / 1e6)
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            client.info()
        time.sleep(0.01)
    except KeyboardInterrupt:
        client.info()
assert settings() == before and not {{"torch", "fastapi", "uvicorn"}} & set(sys.modules)
threading.Thread(target=lambda: (threading.main_thread().join(), relu(2))).start()
"""


def test_a_host_keeps_its_settings_its_ctrl_c_and_its_exit(tmp_path):
    """It never closes the client, and calls it after its main thread has ended."""
    home = {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", HOST]
    done = subprocess.run(command, env=environment() | home, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"2.0\n" * 3, b"")
    assert not any(tmp_path.iterdir())
