"""Whether the replica that is never killed stays the same size."""

import os
import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.soak.messages import require

# These do not grow with the run's length, so a longer run finds a smaller leak.
MAX_GROWTH_MIB, MAX_MORE_DESCRIPTORS, MAX_MORE_THREADS = 16, 8, 4
_EARLY, _LATE = (0.4, 0.55), (0.85, 1.0)  # shares of the run; caches fill before the first


class Sample(NamedTuple):
    mib: float
    descriptors: float
    threads: float
    requests: float


def sample(replica):
    folder = Path("/proc", str(replica.process.pid))
    status = dict(re.findall(r"^(\w+):\s+(\d+)", (folder / "status").read_text(), re.MULTILINE))
    require("VmRSS" in status, f"{replica.name} has exited")
    kib = int(status["VmRSS"]) + int(status.get("VmSwap", 0))
    return Sample(
        kib / 1024, len(os.listdir(folder / "fd")), int(status["Threads"]), replica.requests
    )


def _medians(samples, start, end):
    stretch = samples[int(start * len(samples)) : int(end * len(samples))]
    return Sample(*map(median, zip(*stretch, strict=True)))


class Growth:
    """Between the medians of two stretches, as one sample depends on what was in flight."""

    def __init__(self, samples):
        require(len(samples) >= 20, "the run was too short to judge memory")
        self.early, self.late = _medians(samples, *_EARLY), _medians(samples, *_LATE)

    def __str__(self):
        early, late = self.early, self.late
        requests = late.requests - early.requests
        return (
            f"{early.mib:.1f} to {late.mib:.1f} MiB, {early.descriptors:.0f} to "
            f"{late.descriptors:.0f} descriptors and {early.threads:.0f} to {late.threads:.0f} "
            f"threads over {requests:,.0f} requests; the bound of {MAX_GROWTH_MIB} MiB is "
            f"{MAX_GROWTH_MIB * 2**20 / max(requests, 1):,.0f} bytes a request"
        )

    def check(self):
        bounds = {
            "mib": MAX_GROWTH_MIB,
            "descriptors": MAX_MORE_DESCRIPTORS,
            "threads": MAX_MORE_THREADS,
        }
        for name, bound in bounds.items():
            growth = getattr(self.late, name) - getattr(self.early, name)
            require(growth <= bound, f"growth in {name}: {self}")
