"""CPU: the job's own time, and each core's."""

import math
import os

from remorapy.collect.collector import Collector, Host, Metric, Readings, Unavailable, family
from remorapy.collect.files import field, integer, parse_cpus
from remorapy.collect.processes.membership import Role
from remorapy.collect.processes.process import TICK_NS

_TICK_S = TICK_NS / 1e9
_CPUS = "sys/devices/system/cpu"
_own = family("cpu", "s", "counter", "job", scale=1e-9, rate_unit="cores")
_node = family("cpu", "s", "counter", "node", scale=_TICK_S, rate_unit="cores", max_rate=1e6)


class Cpu(Collector):
    metrics = (
        _own(
            "job",
            "CPU used by the job",
            "Well below the cores that the job was given: it waits, or can't use them all.",
            from_zero=True,
        ),
        Metric(
            "cpu.core",
            "s",
            "counter",
            "node",
            "Busy time of each CPU",
            "Idle rows beside full ones point to pinning, or to too few ranks or threads.",
            scale=_TICK_S,
            per="CPU",
            combine="mean",
            max_rate=100,  # far above 1, since ticks come in lumps after a pause of the machine
        ),
        _node("user", "CPU in programs", "Computing, or spinning."),
        _node(
            "system",
            "CPU in the kernel",
            "High values come from many small system calls or page faults.",
        ),
        _node(
            "iowait",
            "CPU idle, waiting for a disk",
            "Waits for a network file system mostly don't show here.",
        ),
        _node("steal", "CPU taken by the hypervisor"),
        _own("cgroup", "CPU used in the Slurm job's cgroup"),
        _own("monitor", "CPU used by remorapy"),
        _node("strays", "CPU of the user's new processes in no job", scale=1e-9),
        _own("neighbours", "CPU of the Slurm job's other commands"),
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        if host.files.read("proc/stat") is None and host.files.root == "/":
            raise Unavailable("/proc/stat can't be read", present=True)
        self._keys: dict[bytes, str] = {}
        group = host.cgroup.group("cpuacct")
        self._group = group if group and group.is_job else None
        host.note(**_given_cpus(host))

    def read(self) -> Readings:
        readings = self._read_cores()
        job = self.host.job
        if job.refresh():
            readings["cpu.job"] = job.totals[0]
            readings["cpu.monitor"] = job.bystander_cpu_ns[Role.MONITOR]
            if self.host.run.launch != "local":
                readings["cpu.strays"] = job.bystander_cpu_ns[Role.STRAY]
            if self._group:
                readings["cpu.neighbours"] = job.bystander_cpu_ns[Role.NEIGHBOUR]
                readings["cpu.cgroup"] = self._read_cgroup_ns()
        return readings

    def _read_cgroup_ns(self) -> float:
        assert self._group
        files, folder = self.host.files, self._group.folder
        if self._group.version == 1:
            return files.number(f"{folder}/cpuacct.usage") or math.nan
        return 1000 * (field(files.read(f"{folder}/cpu.stat") or b"", b"usage_usec") or math.nan)

    def _read_cores(self) -> Readings:
        readings: Readings = {}
        keys = self._keys
        stat = self.host.files.read("proc/stat") or b""
        for line in stat.partition(b"\nintr")[0].split(b"\n"):
            try:
                # Guest time, further right, is already part of user and nice.
                name, user, nice, system, _, iowait, irq, softirq, steal, _ = (
                    line + b" 0 0"
                ).split(None, 9)
                if name == b"cpu":
                    readings["cpu.user"] = int(user) + int(nice)
                    readings["cpu.system"] = int(system) + int(irq) + int(softirq)
                    readings["cpu.iowait"], readings["cpu.steal"] = int(iowait), int(steal)
                elif name in keys or name.startswith(b"cpu"):
                    key = keys.get(name) or keys.setdefault(name, f"cpu.core:{int(name[3:])}")
                    readings[key] = int(user) + int(nice) + int(system) + int(irq) + int(softirq)
            except ValueError:
                continue
        return readings


def _given_cpus(host: Host) -> dict[str, object]:
    """The CPUs (hardware threads) that the job may use here, and how many cores they make."""
    allowed = os.sched_getaffinity(0)
    if host.run.launch == "ranks":  # we are bound like the first rank, not like the step
        group = host.cgroup.group("cpuset")
        names = ("cpuset.cpus.effective", "cpuset.cpus") if group else ()
        texts = (host.files.text(f"{group.folder}/{name}") for name in names if group)
        allowed |= set(parse_cpus(next(filter(None, texts), "")))
    cores, seen = 0, set()
    for cpu in sorted(allowed):
        if cpu not in seen:
            cores += 1
            seen.update(
                parse_cpus(host.files.text(f"{_CPUS}/cpu{cpu}/topology/thread_siblings_list"))
            )

    count: float = len(allowed)
    granted = integer(host.variable("SLURM_CPUS_ON_NODE"))
    if granted and host.run.launch != "ssh" and granted != count:
        # Not confined to its CPUs. Slurm counts threads, unless the site has it count cores.
        cores = granted if granted == cores else math.ceil(granted * cores / count)
        count = granted
    quota = host.cgroup.cpu_quota() or count
    return {
        "cpus": min(count, quota),
        "cores": min(cores, quota),
        "cpu_ids": sorted(allowed),
        "node_cpus": len(parse_cpus(host.files.text(f"{_CPUS}/online"))) or None,
    }


COLLECTOR = Cpu
