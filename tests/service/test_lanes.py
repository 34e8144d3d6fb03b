"""The order in which a lane takes jobs, and whose call gives way in a full queue."""

import asyncio
import threading
from dataclasses import dataclass, field

import pytest

from primd.engine.cancellation import Cancelled, checkpoint
from primd.schemas.errors import Busy
from primd.service.scheduler.admission import Admission
from primd.service.scheduler.lane import Job
from primd.service.scheduler.lanes import Lanes


@pytest.fixture
def lanes():
    made = Lanes(cores=2)
    yield made
    made.close()


async def queued(lane, jobs):
    """Their tasks, and what lets the lane's one thread go on to them."""
    started, opened = threading.Event(), threading.Event()
    holder = asyncio.create_task(lane.run(lambda: (started.set(), opened.wait(10))))
    await asyncio.to_thread(started.wait)
    tasks = [asyncio.create_task(lane.do(job)) for job in jobs]
    await asyncio.sleep(0)
    return [*tasks, holder], opened.set


def test_owners_take_turns(lanes):
    order = []

    async def run():
        jobs = [
            Job(lambda x=x: order.append(x), x[0]) for x in ("a1", "a2", "a3", "b1", "c1", "b2")
        ]
        tasks, release = await queued(lanes.long, jobs)
        release()
        await asyncio.gather(*tasks)

    asyncio.run(run())
    assert order == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_short_jobs_run_side_by_side(lanes):
    both = threading.Barrier(2, timeout=10)

    async def run():
        return await asyncio.gather(lanes.short.run(both.wait), lanes.short.run(both.wait))

    assert sorted(asyncio.run(run())) == [0, 1]


def test_a_backlog_that_fills_the_queue_gives_way_to_another_model(lanes):
    admission = Admission(4, 1 << 30, lanes)

    async def run():
        for _ in range(4):
            admission.enter("busy")
        tasks, release = await queued(lanes.long, [Job(lambda: "done", "busy") for _ in range(4)])
        with pytest.raises(Busy, match="4 requests are in flight"):
            admission.enter("busy")
        admission.enter("quiet")
        release()
        return await asyncio.gather(*tasks, return_exceptions=True)

    *served, newest, _ = asyncio.run(run())
    assert served == ["done"] * 3 and isinstance(newest, Busy)


@dataclass
class Member:
    started: threading.Event
    finish: threading.Event
    outcomes: list = field(default_factory=list)
    likeness, rows, max_rows = "same", 1, 8

    def run_with(self, members):
        self.started.set()
        self.finish.wait(10)
        try:
            checkpoint()
            self.outcomes.append(len(members))
        except Cancelled:
            self.outcomes.append("stopped")


@pytest.mark.parametrize(("leaving", "outcome"), [(2, 3), (3, "stopped")])
def test_a_running_batch_stops_only_when_all_its_callers_have_left(lanes, leaving, outcome):
    member = Member(threading.Event(), threading.Event())

    async def run():
        tasks, release = await queued(lanes.long, [Job(lambda: 7, "m", member) for _ in range(3)])
        release()
        await asyncio.to_thread(member.started.wait)
        for task in tasks[:leaving]:
            task.cancel()
        await asyncio.sleep(0)
        member.finish.set()
        await lanes.long.run(lambda: None)
        return await asyncio.gather(*tasks[leaving:3])

    assert asyncio.run(run()) == [7] * (3 - leaving)
    assert member.outcomes == [outcome] and lanes.long.depth == 0
