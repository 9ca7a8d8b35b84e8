"""What this process may use of the CPU."""

import math
import os
import platform
from pathlib import Path

import psutil


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The least of the physical cores, the process's affinity and the CPU quotas of its cgroups."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(psutil.Process, "cpu_affinity"):  # macOS has none.
        limits.append(len(psutil.Process().cpu_affinity()))
    for line in _words(membership):
        _, controllers, name = line.split(":", 2)
        for group in (Path(name), *Path(name).parents):
            folder = cgroups / controllers / group.relative_to(group.anchor)
            quota = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(
                folder / "cpu.cfs_period_us"
            )
            if quota and quota[0].isdigit():  # "max" and -1 are no limit.
                limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return min(limits)


def cpu_features() -> str:
    """Differs between processors whose integer arithmetic may. Where no flags are listed, the model is."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.is_file() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.is_file() else []
