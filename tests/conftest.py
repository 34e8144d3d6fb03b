import gc
import importlib
import os

import pytest
from hypothesis import HealthCheck, settings

import benchmarks  # noqa: F401  (before NumPy, so that oneDNN can be loaded later)
import primd
from primd.engine.cpu.jit.isa import emulated, host_isas
from tests.harness import new_engine
from tests.servers import Server, local_client

pytest.register_assert_rewrite("tests.engine", "tests.service")  # their shared checks too

# PROPERTY_SCALE=20 hunts for longer, with fresh examples each time.
_SCALE = int(os.environ.get("PROPERTY_SCALE", "1"))
settings.register_profile(
    "primd",
    derandomize=_SCALE == 1,
    max_examples=40 * _SCALE,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("primd")
# Every run tests the logic of 16 lanes, whether or not this CPU has them.
ISAS = [*host_isas(), *[emulated("avx512")] * (host_isas()[0].lanes < 16)]


@pytest.fixture(scope="session")
def engine():
    return new_engine(threads=2)


@pytest.fixture(scope="session")
def every_isa():
    """For a test whose examples cost more to draw than to run."""
    return [new_engine(isa, threads=2) for isa in ISAS]


@pytest.fixture(scope="session", params=ISAS, ids=lambda isa: isa.name)
def each_isa(request):
    return new_engine(request.param, threads=2)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


# These two last for a module, so that they follow a module's own `server`.
@pytest.fixture(scope="module")
def http(server):
    with server.http() as client:
        yield client


@pytest.fixture(scope="module")
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture(scope="session")
def embedded():
    with local_client(primd.Client) as started:
        yield started


@pytest.fixture(scope="session")
def in_process():
    with local_client(primd.Client, in_process=True) as started:
        yield started


@pytest.fixture(params=["client", "embedded", "in_process"], ids=["url", "embedded", "in_process"])
def each_client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def torch():
    """Imported here, so that only the process that needs it pays for it. `make models` has it."""
    if os.environ.get("REQUIRE_TORCH") == "1":
        return importlib.import_module("torch")
    return pytest.importorskip("torch")


def pytest_collection_finish():
    gc.freeze()  # as the server does: every full collection would go through Numba's objects


# These start and kill servers of their own, a proxy, a browser or commands.
_SYSTEM_TESTS = {
    *("cancellation", "docs", "durability", "fork", "model_clients", "model_storage"),
    *("overload", "page", "page_files", "page_tensors", "replicas", "standard_clients"),
    *("benchdnn_command", "vectors", "grpc", "repository", "operating", "load"),
}


def pytest_itemcollected(item):
    if item.path.parent.name == "service" and item.path.stem.removeprefix("test_") in _SYSTEM_TESTS:
        item.add_marker(pytest.mark.system)
    if "torch" in item.fixturenames:
        item.add_marker(pytest.mark.torch)
