"""The machine that a figure was taken on."""

import os
import re
from pathlib import Path

THREADS = len(os.sched_getaffinity(0))
_KERNELS = "avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm"
"""The flags that decide how fast 8-bit products are."""


def machine() -> str:
    """A virtual machine's processor often has a vague name, so its family, model and flags follow."""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = facts.get("flags", facts.get("Features", "")).split()
    details = [f"{key.removeprefix('cpu ')} {facts[key]}" for key in ("cpu family", "model") if key in facts]
    details += [flag for flag in _KERNELS if flag in flags]
    name = facts.get("model name", "an unnamed processor")
    return f"{THREADS} core{'s' * (THREADS > 1)} of {name} ({', '.join(details)})"
