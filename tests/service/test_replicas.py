"""Two replicas on one data folder, behind HAProxy with the configuration that Compose uses."""

import shutil
import signal
import socket
import socketserver
import struct
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import httpx
import numpy as np
import pytest

import primd
from tests.peers import require_peer
from tests.servers import ROOT, Server
from tests.service.stateful import counter, message, outcome

CONFIG = ROOT / "docker" / "haproxy.cfg"
HAPROXY = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
ABSENT = "haproxy is not installed; try `apt-get install haproxy`"
ADDRESSES = ("127.0.0.2", "127.0.0.3")  # as containers: an address each, and the same port
ROUTES = (
    "/v1/primitives/{}",
    "/v1/primitives/{}?verbose=all",
    "/v2/models/{}",
    "/v2/models/{}/ready",
)
THREADS, CALLS = 4, 150


class Nameserver(socketserver.BaseRequestHandler):
    """Answers with every replica's address, as Docker's DNS does for a service (RFC 1035)."""

    def handle(self):
        query, connection = self.request
        question = query[12 : query.index(0, 12) + 5]
        found = ADDRESSES if question[-4:-2] == b"\0\1" else ()
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
        record = struct.pack("!3HIH", 0xC00C, 1, 1, 600, 4)
        answers = b"".join(record + socket.inet_aton(address) for address in found)
        connection.sendto(header + question + answers, self.client_address)


@contextmanager
def haproxy(replica_port):
    with ExitStack() as stack:
        dns = stack.enter_context(socketserver.UDPServer(("127.0.0.1", 0), Nameserver))
        threading.Thread(target=dns.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(dns.shutdown)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            variables = {
                "LISTEN": f"fd@{listener.fileno()}",
                "REPLICAS": f"primd:{replica_port}",
                "NAMESERVER": f"127.0.0.1:{dns.server_address[1]}",
            }
            process = subprocess.Popen(
                [HAPROXY, "-db", "-f", CONFIG], env=variables, pass_fds=[listener.fileno()]
            )
        stack.callback(process.wait)
        stack.callback(process.kill)
        yield url


class Cluster:
    def __init__(self, url, replicas, stack):
        self.url, self.replicas = url, replicas
        self.http = stack.enter_context(httpx.Client(base_url=url, timeout=30, trust_env=False))
        self.client = stack.enter_context(primd.Client(url, timeout=30))
        self.direct = [stack.enter_context(replica.client()) for replica in replicas]

    def answering(self, path):
        """HAProxy's name for the replica that takes a request."""
        return self.http.get(path).headers.get("primd-replica")

    def wait_for_both(self):
        seen, deadline = set(), time.monotonic() + 20
        while len(seen - {None}) < 2:
            assert time.monotonic() < deadline, f"HAProxy reached only {seen}"
            seen.add(self.answering("/v1/info"))
            time.sleep(0.02)

    def hits(self):
        return np.array([client.info()["cache"]["hits"] for client in self.direct])

    def owner(self, layer):
        """The one replica whose cache serves the layer's calls."""
        before = self.hits()
        for seed in range(4):
            layer.check(layer.primitive, seed)
        gained = self.hits() - before
        assert gained.min() == 0 and gained.max() >= 3, gained
        return gained.argmax()


class Layer:
    """A stored matmul with weights of its own. Small integers make every answer exact."""

    def __init__(self, client, seed):
        self.weights = np.random.default_rng(seed).integers(-8, 8, (16, 8)).astype(np.float32)
        self.primitive = client.create(
            {"kind": "matmul", "src": [4, 16]}, {"weights": self.weights}
        )

    def check(self, primitive, seed):
        src = np.random.default_rng(seed).integers(-8, 8, (4, 16)).astype(np.float32)
        np.testing.assert_array_equal(primitive(src=src)["dst"], src @ self.weights)


@contextmanager
def started(folder):
    require_peer(HAPROXY, ABSENT)
    with ExitStack() as stack:
        replicas, port = [], 0
        for host in ADDRESSES:
            replica = Server(
                folder / host, host=host, port=port, num_threads=1, data_dir=folder / "data"
            )
            replicas.append(stack.enter_context(replica))
            port = replica.port
        cluster = Cluster(stack.enter_context(haproxy(port)), replicas, stack)
        cluster.wait_for_both()
        yield cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started(tmp_path_factory.mktemp("replicas")) as running:
        yield running


@pytest.fixture
def own_cluster(tmp_path):
    with started(tmp_path) as running:
        yield running


def test_any_replica_serves_any_id_and_each_id_keeps_to_one(cluster):
    layers = [Layer(cluster.direct[seed % 2], seed) for seed in range(12)]
    for layer in layers:
        for client in cluster.direct:
            layer.check(client.primitive(layer.primitive.id), 0)
        layer.primitive = cluster.client.primitive(layer.primitive.id)
    assert {cluster.owner(layer) for layer in layers} == {0, 1}
    for layer in layers:
        paths = [route.format(layer.primitive.id) for route in ROUTES]
        assert len({cluster.answering(path) for path in paths}) == 1

    shares = Counter(cluster.answering("/v1/primitives") for _ in range(100))
    assert len(shares) == 2 and min(shares.values()) >= 35, shares


def test_every_replica_serves_a_model_with_a_name(cluster):
    cluster.client.load("counter", counter())
    for path in ("/v1/models/counter", "/v2/models/counter", "/v2/models/counter/versions/1/ready"):
        assert len({cluster.answering(path) for _ in range(8)}) == 2, path


def test_a_sequence_keeps_to_one_replica(cluster):
    model = cluster.client.load("counter", counter())
    sequences = [model.sequence() for _ in range(16)]
    for total in (1, 2, 3):
        assert [s(x=[1.0], at=[0])["y"] for s in sequences] == [total] * 16
    assert all(client.info()["sequences"]["count"] for client in cluster.direct)
    for sequence in sequences:
        sequence.close()
    for path in ("/v1/models/counter/execute", "/v2/models/counter/infer"):
        for id in (7, 8, 2**53 - 1, "a b/c", "12"):
            for total in (1, 2, 3):
                reply = cluster.http.post(path, json=message(1, id=id, start=total == 1))
                assert outcome(reply) == total
            ending = f"/v1/models/counter/sequences/{quote(str(id), safe='')}"
            assert cluster.http.delete(ending).status_code == 204, id
        for total in (1, 2, 3):
            body = message(1, id=2**63 + 5, start=total == 1, end=total == 3)
            assert outcome(cluster.http.post(path, json=body)) == total
    assert not any(client.info()["sequences"]["count"] for client in cluster.direct)


def test_no_call_is_lost_or_wrong_when_a_replica_is_killed(own_cluster):
    cluster = own_cluster
    layers = [Layer(cluster.client, seed) for seed in range(4)]
    victim = cluster.replicas[cluster.owner(layers[0])]
    under_way, killed = threading.Barrier(THREADS + 1, timeout=30), threading.Event()

    def work(thread):
        with primd.Client(cluster.url, timeout=30) as client:
            primitives = [client.primitive(layer.primitive.id) for layer in layers]
            for call in range(CALLS):
                if call == CALLS // 5:
                    under_way.wait()
                if call == CALLS * 4 // 5:  # so that some calls surely come after
                    assert killed.wait(30)
                index = (thread + call) % len(layers)
                layers[index].check(primitives[index], thread * CALLS + call)

    with ThreadPoolExecutor(THREADS) as pool:
        workers = [pool.submit(work, thread) for thread in range(THREADS)]
        under_way.wait()
        # Frozen first, so that it dies holding requests which only the clients can repeat.
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(0.3)
        victim.kill()
        killed.set()
        for worker in workers:
            worker.result()

    late = Layer(cluster.client, 99)
    late.check(late.primitive, 0)
