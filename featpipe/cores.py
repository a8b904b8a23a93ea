"""How many cores this process may use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

GROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def allowed_cores() -> int:
    """By its affinity, and by the CPU quota of its control group and of every group above that."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *_quotas()]))


def _quotas() -> Iterator[int]:
    with contextlib.suppress(OSError):
        for line in MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 1 has a tree for each controller. A container may see only the top of its own path.
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            group = Path(path.lstrip("/"))
            for folder in (GROUPS / controllers / level for level in (group, *group.parents)):
                with contextlib.suppress(OSError, ValueError):  # There is no such file, or it says "max".
                    quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
                    if quota > 0:
                        yield -(-quota // period)
