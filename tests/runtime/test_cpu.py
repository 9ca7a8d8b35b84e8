import os
import subprocess
import sys

import psutil
import pytest

from flm_plugins.base.runtime.devices.cpu import usable_cores


@pytest.fixture
def cores(tmp_path, monkeypatch):
    """What a process on 16 cores may use, given its membership and the cgroups' files."""
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: list(range(32)), raising=False)

    def cores(membership, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        (tmp_path / "membership").write_text(membership)
        return usable_cores(tmp_path, tmp_path / "membership")

    return cores


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, 16),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/a b/c\n", {"a b/cpu.max": "400000 100000\n", "a b/c/cpu.max": "max 100000\n"}, 4),
        ("3:cpu:/docker/x\n", {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_quotas(cores, membership, files, expected):
    assert cores(membership, files) == expected


@pytest.mark.linux
def test_affinity():
    code = "from flm_plugins.base.runtime.devices.cpu import usable_cores; print(usable_cores())"
    pinned = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); {code}"
    assert subprocess.check_output([sys.executable, "-c", pinned], text=True) == "1\n"
