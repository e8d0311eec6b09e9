"""The clock of the job's CPUs."""

import os

from remorapy.collect.collector import Collector, Host, Metric, Readings, Unavailable

_MOST_CPUS = 8  # on some kernels each reading interrupts its CPU


class Frequency(Collector):
    metrics = (
        Metric(
            "cpu.frequency",
            "Hz",
            "gauge",
            "node",
            "CPU clock",
            "A few of the job's CPUs. A fall under load means a power or heat limit.",
            scale=1000,
            per="CPU",
            combine="mean",
        ),
    )
    every_s = 5.0

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        folder = "sys/devices/system/cpu"
        cpus = [int(n[3:]) for n in host.files.names(folder) if n[:3] == "cpu" and n[3:].isdigit()]
        cpus = sorted(os.sched_getaffinity(0).intersection(cpus)) or cpus
        paths = {
            f"cpu.frequency:{cpu}": f"{folder}/cpu{cpu}/cpufreq/scaling_cur_freq"
            for cpu in cpus[:: len(cpus) // _MOST_CPUS + 1]
        }
        self._paths = {key: path for key, path in paths.items() if host.files.number(path)}
        if not self._paths:
            raise Unavailable("the kernel has no cpufreq driver here")

    def read(self) -> Readings:
        number = self.host.files.number
        return {key: khz for key, path in self._paths.items() if (khz := number(path))}


COLLECTOR = Frequency
