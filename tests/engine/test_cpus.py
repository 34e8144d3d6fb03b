"""The number of threads that a cgroup allows."""

import pytest

from primd.engine.cpu.runtime.cpus import usable_cpus

V1 = "cgroup cgroup rw,cpu,cpuacct"
V2 = "cgroup2 cgroup2 rw,nsdelegate"


def v1(folder, quota, period=100_000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


# /proc/self/cgroup; each mount's root, mount point and filesystem; the files; the CPUs.
SYSTEMS = {
    "v2, an ancestor's quota": (
        "0::/pod/app",
        [("/", "fs", V2)],
        {"fs/pod/cpu.max": "50000 100000", "fs/pod/app/cpu.max": "max 100000"},
        1,
    ),
    "v2 in a namespace": ("0::/", [("/", "fs", V2)], {"fs/cpu.max": "250000 100000"}, 3),
    "v2, more than there are": ("0::/", [("/", "fs", V2)], {"fs/cpu.max": "9900000 100000"}, 64),
    "v1, its own quota": (
        "5:cpuset:/other\n4:cpu,cpuacct:/system.slice/primd.service",
        [("/", "cpuset", "cgroup cgroup rw,cpuset"), ("/", "cpu,cpuacct", V1)],
        v1("cpu,cpuacct", -1)
        | v1("cpu,cpuacct/other", 100_000)
        | v1("cpu,cpuacct/system.slice/primd.service", 1_000_000, 500_000),
        2,
    ),
    "v1, an ancestor's quota": (
        "4:cpuacct,cpu:/pod.slice:cri-containerd:abc/app",
        [("/", "cpu", V1)],
        v1("cpu/pod.slice:cri-containerd:abc", 400_000)
        | v1("cpu/pod.slice:cri-containerd:abc/app", -1),
        4,
    ),
    "v1 in a container": (
        "4:cpu,cpuacct:/docker/abc",
        [("/docker/abc", "cpu", V1)],
        v1("cpu", 300_000) | v1("cpu/docker", 100_000),
        3,
    ),
    "v1 below a container's root, with escapes": (
        r"4:cpu,cpuacct:/machine\x2dabc/app",
        [(r"/machine\134x2dabc", r"my\040cpu", V1)],
        v1("my cpu", 800_000) | v1("my cpu/app", 500_000),
        5,
    ),
    "v1, another's subtree": ("4:cpu:/ours", [("/theirs", "cpu", V1)], v1("cpu", 100_000), 64),
    "v1, no quota": ("4:cpu:/", [("/", "cpu", V1)], v1("cpu", -1), 64),
    "hybrid": (
        "2:cpuacct:/\n1:cpu:/job\n0::/session",
        [("/", "unified", V2), ("/", "cpu", "cgroup none rw,cpu"), ("/", "", "tmpfs tmpfs rw")],
        v1("cpu/job", 600_000),
        6,
    ),
}


@pytest.fixture(autouse=True)
def many_cpus(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)


@pytest.mark.parametrize("system", SYSTEMS)
def test_threads_follow_the_cgroups_quota(tmp_path, system):
    cgroup, mounts, files, cpus = SYSTEMS[system]
    mountinfo = "\n".join(
        f"37 36 0:33 {root} {tmp_path}/{mount_point} rw,relatime shared:9 - {filesystem}"
        for root, mount_point, filesystem in mounts
    )
    for name, text in {**files, "cgroup": cgroup, "mountinfo": mountinfo}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == cpus


def test_a_system_without_cgroups(tmp_path):
    assert usable_cpus(tmp_path) == 64
