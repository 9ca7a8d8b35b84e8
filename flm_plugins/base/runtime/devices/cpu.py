"""What this process may use of the CPU."""

import math
import os
import platform
from pathlib import Path

import psutil

_QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
"""The first gives a quota and its period in cgroups v2; the other two do in v1."""


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The least of the physical cores, the process's affinity and the CPU quotas of its cgroups."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(psutil.Process, "cpu_affinity"):  # macOS has none.
        limits.append(len(psutil.Process().cpu_affinity()))
    for line in _read(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        for group in (Path(name), *Path(name).parents):
            folder = cgroups / controllers / group.relative_to(group.anchor)
            quota = " ".join(_read(folder / file) for file in _QUOTA_FILES).split()
            if quota and quota[0].isdigit():  # "max" and -1 are no limit.
                limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(limits)


def cpu_features() -> str:
    """Differs between processors whose integer arithmetic may. Where no flags are listed, the model is."""
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())


def _read(path: Path) -> str:
    return path.read_text() if path.is_file() else ""
