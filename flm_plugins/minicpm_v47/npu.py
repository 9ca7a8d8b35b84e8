"""MiniCPM-V's tower on an NPU or a GPU: its sessions there, and the sizes that they are compiled for."""

from flm_plugins.base.runtime.devices.padded_tower import PaddedTower

BUCKETS = (1152, 2304, 4608)
"""Patches. The first holds every view of a picture up to six times as wide as high, or the reverse.

There are few, since each costs a compilation and a copy of the weights.
"""


class NpuTower(PaddedTower):
    def bucket_for(self, patches: int) -> int:
        return next(bucket for bucket in BUCKETS if patches <= bucket)
