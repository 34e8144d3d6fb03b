"""A request's deadline covers all of its jobs."""

import asyncio
import threading

import pytest

from primd.schemas.errors import TimedOut
from primd.service.scheduler.caller import Caller
from primd.service.scheduler.lane import Lane


@pytest.mark.parametrize("spent_on", ["queue_seconds", "compute_seconds"])
def test_earlier_jobs_use_up_the_deadline(spent_on):
    lane, over = Lane("test"), threading.Event()

    async def call():
        caller = Caller(asyncio.get_running_loop().create_future(), max_seconds=600)
        setattr(caller, spent_on, 600)
        await caller.compute(lane, lambda: over.wait(5))

    try:
        with pytest.raises(TimedOut, match="600 seconds"):
            asyncio.run(call())
    finally:
        over.set()
        lane.close()
