"""The soak finds each kind of fault that it looks for, when one is planted."""

import numpy as np
import pytest

from tests.soak import audits, memory
from tests.soak.cluster import Cluster
from tests.soak.contents import Lookup
from tests.soak.ledger import Ledger
from tests.soak.messages import Failure
from tests.soak.models import Owner

pytestmark = pytest.mark.system
PATH = "/v1/models/a"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("soak")) as running:
        running.repository.mkdir()
        running.start()
        yield running


@pytest.fixture
def owner(cluster):
    actor = Owner(cluster, Ledger(), np.random.default_rng(0), "a")
    actor.load(cluster.steady)
    audit(actor)
    yield actor
    cluster.steady.ask("DELETE", PATH)


def audit(actor):
    audits.probe_all(actor.cluster, actor.ledger, actor.rng)
    audits.compare_lists(actor.cluster, actor.ledger)


def test_a_wrong_answer(owner):
    owner.versions()[0].content.b += 1
    with pytest.raises(Failure, match="wrong answer"):
        audit(owner)


def test_a_lost_model(owner):
    owner.cluster.victim.ask("DELETE", PATH).expect(204)
    with pytest.raises(Failure, match="lost, though acknowledged"):
        audit(owner)


def test_a_version_that_nobody_stored(owner):
    owner.cluster.victim.ask("PUT", PATH, Lookup(owner.rng, "onnx").body()).expect(201)
    with pytest.raises(Failure, match="deleted or never stored"):
        audit(owner)


@pytest.mark.parametrize("name", ["mib", "descriptors", "threads"])
def test_growth_after_the_caches_have_filled(name):
    flat = [memory.Sample(300, 30, 20, n) for n in range(100)]
    memory.Growth([x._replace(**{name: min(x.requests, 30)}) for x in flat]).check()
    with pytest.raises(Failure, match=f"growth in {name}"):
        memory.Growth([x._replace(**{name: x.requests}) for x in flat]).check()
