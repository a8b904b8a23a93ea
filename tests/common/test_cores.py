import os
from pathlib import Path

import pytest

from featpipe.common import cores

V1 = "cpu,cpuacct/{}/cpu.cfs_quota_us", "cpu,cpuacct/{}/cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("membership", "files", "allowed"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/slurm/job/step", {"slurm/job/cpu.max": "400000 100000", "slurm/job/step/cpu.max": "max 100000"}, 4),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "200000 100000"}, 2),
        ("5:memory:/x\n4:cpu,cpuacct:/docker/x", {V1[0].format("."): "600000", V1[1].format("."): "100000"}, 6),
        ("4:cpu,cpuacct:/job", {V1[0].format("job"): "-1", V1[1].format("job"): "100000"}, 64),
    ],
)
def test_the_least_quota_of_any_enclosing_group_counts(monkeypatch, membership, files, allowed):
    system = {"/proc/self/cgroup": membership} | {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in system.items():
        Path(f".{name}").parent.mkdir(parents=True, exist_ok=True)
        Path(f".{name}").write_text(text + "\n")

    def rerooted(name, *rest, real=open, **options):
        return real(f".{name}" if str(name).startswith(("/proc/", "/sys/")) else name, *rest, **options)

    monkeypatch.setattr("builtins.open", rerooted)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.allowed_cores() == allowed
