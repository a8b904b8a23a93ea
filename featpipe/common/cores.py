"""How many cores this process may use."""

import contextlib
import os
from collections.abc import Iterator

GROUPS, MEMBERSHIP = "/sys/fs/cgroup", "/proc/self/cgroup"


def allowed_cores() -> int:
    """By its affinity, and by the CPU quota of its control group and of every group above that."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *_quotas()]))


def _quotas() -> Iterator[int]:
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 has a tree for each controller. A container may see only the top of its own path.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        levels = path.split("/")
        for depth in range(len(levels)):
            words = " ".join(_text(os.path.join(GROUPS, controllers, *levels[: depth + 1], name)) for name in files)
            with contextlib.suppress(ValueError):  # There is no such file, or it says "max".
                quota, period = map(int, words.split())
                if quota > 0:
                    yield -(-quota // period)


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""
