"""How many CPUs this process may use. The files are described in cgroups(7) and proc(5)."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# By the type of the filesystem. Either way, the files hold a quota and then a period.
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def usable_cpus(process: Path = Path("/proc/self")) -> int:
    """The CPUs that this process may run on, or fewer if its cgroup's quota allows fewer."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for filesystem, folder in _cgroup_folders(process):
        words = [word for name in _QUOTA_FILES[filesystem] for word in _read(folder / name).split()]
        if len(words) == 2 and words[0].isdigit():  # no quota is -1 in v1, and "max" in v2
            cpus = min(cpus, math.ceil(int(words[0]) / int(words[1])))
    return max(cpus, 1)


def _cgroup_folders(process: Path) -> Iterator[tuple[str, Path]]:
    """The folders of the process's cgroup and of its ancestors, whose quotas all apply."""
    own = _own_cgroups(process)
    for line in _read(process / "mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        filesystem, _, _ = source.partition(" ")
        if filesystem not in own:
            continue
        if filesystem == "cgroup" and "cpu" not in source.split()[-1].split(","):
            continue
        # A container mounts only its part of the hierarchy: the cgroup `root`, and those below.
        root, mount_point = map(_unescaped, mount.split()[3:5])
        cgroup = own[filesystem]
        for ancestor in (cgroup, *cgroup.parents):
            if ancestor.is_relative_to(root):
                yield filesystem, Path(mount_point) / ancestor.relative_to(root)


def _own_cgroups(process: Path) -> dict[str, PurePosixPath]:
    """By the type of the filesystem. A hybrid system has both."""
    own = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(process / "cgroup"), re.M):
        if not controllers:
            own["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            own["cgroup"] = PurePosixPath(path)
    return own


def _unescaped(path: str) -> str:
    """mountinfo writes a space or a backslash in octal."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
