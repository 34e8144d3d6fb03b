"""How many CPUs this process may use."""

import math
import os
from pathlib import Path


def usable_cpus(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """The CPUs that this process may run on, or fewer if its cgroup's quota allows fewer."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    group = next((word[3:].lstrip("/") for word in _words(own) if word.startswith("0::")), "")
    folders = [cgroups / folder for folder in (Path(group), *Path(group).parents)]
    quotas = [_words(folder / "cpu.max") for folder in folders]
    version1 = (cgroups / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period"))
    quotas.append([word for path in version1 for word in _words(path)])
    for quota in quotas:
        if len(quota) == 2 and quota[0].isdigit():
            cpus = min(cpus, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cpus, 1)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
