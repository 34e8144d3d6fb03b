"""Holds the replicas and their data folder against the ledger."""

import time

from tests.soak.messages import require
from tests.soak.primitives import PRIMITIVES, TENSORS, listed

_IDLE_SECONDS = 10


def probe_all(cluster, ledger, rng):
    """Actors may go on meanwhile."""
    for entry in (*ledger.live(), *ledger.lately_deleted(8)):
        for replica in cluster.running():
            ledger.probe(replica, entry, rng)
    cluster.count("audit")


def wait_until_idle(cluster):
    """Cancelled work must stop, and give back what it held."""
    deadline = time.monotonic() + _IDLE_SECONDS
    for replica in cluster.running():
        for name in ("primd_requests_in_flight", "primd_queue_depth", "primd_bytes_in_flight"):
            while left := replica.metric(name):
                require(time.monotonic() < deadline, f"{name} stays {left} on {replica.name}")
                time.sleep(0.05)


def compare_lists(cluster, ledger):
    """With no actor at work, each replica lists exactly what the ledger has."""
    wanted = {x.path for x in ledger.live()}
    for replica in cluster.running():
        found = {*listed(replica, TENSORS), *listed(replica, PRIMITIVES)}
        for path, model in listed(replica, "/v1/models", "name").items():
            found |= {f"{path}/versions/{number}" for number in model["versions"]}
        require(
            wanted <= found, f"lost, though acknowledged: {replica.name} lacks {wanted - found}"
        )
        require(found <= wanted, f"deleted or never stored: {replica.name} has {found - wanted}")


def empty(cluster, ledger, rng):
    """Once everything is deleted, no kill or cancellation has left a file that counts as stored."""
    for route in ("/v1/models", PRIMITIVES, TENSORS):
        for entry in ledger.live(route):
            cluster.pick(rng).ask("DELETE", entry.path).expect(204)
    folders = ("models", "definitions", "weights", "primitives", "tensors")
    left = [str(x) for name in folders for x in (cluster.data_dir / name).glob("*")]
    require(not left, f"files are left after everything was deleted: {left}")
