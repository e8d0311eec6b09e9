"""REMORA_MODE=MONITOR: a line in monitor.txt for each sample of each node."""

import contextlib
import fcntl
import math
import os
import time

from remorapy.agent.watch.meters import Meter
from remorapy.collect.collector import Host
from remorapy.messages import printable
from remorapy.units import quantity

FILE = "monitor.txt"
METRICS = {
    "cpu.job": "cpu",
    "memory.physical": "memory",
    "memory.available": "available",
    "gpu.util": "gpu",
    "gpu.memory_used": "gpu memory",
    "io.read": "read",
    "io.write": "write",
}


class Monitor:
    def __init__(self, host: Host, meters: list[Meter]) -> None:
        self._host = host
        self._meters = meters

    def _figures(self) -> list[str]:
        values = [v for meter in self._meters for v in meter.values() if not math.isnan(v.now)]
        figures = []
        for name, label in METRICS.items():
            if own := [value for value in values if value.metric.name == name]:
                unit = own[0].metric.shown_unit
                total = sum(value.now for value in own) / (len(own) if unit == "ratio" else 1)
                figures.append(f"{label} {quantity(total, unit):>9}")
        return figures

    def append(self) -> None:
        host = self._host
        is_running = not host.stopping and host.elapsed_s() > 0.75 * (host.settings.period or 1)
        if not is_running or not (figures := self._figures()):
            return
        line = "  ".join([time.strftime("%Y-%m-%d %H:%M:%S"), printable(host.name), *figures])
        with open(os.path.join(host.run.directory, FILE), "a", encoding="utf-8") as file:
            # On NFS, appends from several nodes overwrite each other unless the file is locked.
            with contextlib.suppress(OSError):
                fcntl.lockf(file, fcntl.LOCK_EX)
            file.write(line + "\n")
