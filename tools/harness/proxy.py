"""Real HAProxy, with the shipped configuration."""

import re
from collections.abc import Sequence
from pathlib import Path

from .server import ROOT, Server


class Proxy(Server):
    def __init__(self, replicas: Sequence[Server], folder: Path) -> None:
        # With -dW, a warning is an error.
        super().__init__(program=["haproxy", "-dW", "-f", "haproxy.cfg"], cwd=folder)
        self.replicas = replicas
        config = (ROOT / "deploy/haproxy.cfg").read_text()
        ports = {str(shipped): str(ours.port) for shipped, ours in enumerate([self, *replicas], 52625)}
        config, changed = re.subn(r"(?<=127\.0\.0\.1:)\d+", lambda port: ports[port[0]], config)
        assert changed == len(ports)
        (folder / "haproxy.cfg").write_text(config)
