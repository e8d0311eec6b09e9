"""Memory: the job's own, its cgroup's and the node's."""

import math
import os

from remorapy.collect.collector import Collector, Host, Readings, family
from remorapy.collect.files import field, fields
from remorapy.collect.processes.process import PAGE_BYTES

_MEMINFO = (
    ("memory.total", b"\nMemTotal:"),
    ("memory.free", b"\nMemFree:"),
    ("memory.available", b"\nMemAvailable:"),
    ("memory.cache", b"\nCached:"),
    ("swap_total", b"\nSwapTotal:"),
    ("swap_free", b"\nSwapFree:"),
    ("memory.transparent_huge", b"\nAnonHugePages:"),
    ("huge_total", b"\nHugePages_Total:"),
    ("huge_free", b"\nHugePages_Free:"),
    ("huge_size", b"\nHugepagesize:"),
)
_VMSTAT = (
    ("memory.swapped_in", b"\npswpin "),
    ("memory.swapped_out", b"\npswpout "),
    ("memory.node_oom_kills", b"\noom_kill "),
    ("memory.huge_faults", b"\nthp_fault_alloc "),
)
_CGROUP_FILES = {
    1: ("memory.usage_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control"),
    2: ("memory.current", "memory.peak", "memory.events"),
}
_CGROUP_STAT = {
    1: (b"\ntotal_rss ", b"\ntotal_cache ", b"\ntotal_shmem ", b"\ntotal_pgfault "),
    2: (b"\nanon ", b"\nfile ", b"\nshmem ", b"\npgfault "),
}
_SWAPPING = "Any sustained swapping slows a job down badly."
_job = family("memory", "B", "gauge", "job")
_node = family("memory", "B", "gauge", "node", scale=1024)
_job_count = family("memory", "count", "counter", "job", max_rate=1e10)
_count = family("memory", "count", "counter", "node", max_rate=1e10)
_pages = family("memory", "B", "counter", "node", scale=PAGE_BYTES, max_rate=1e12)


class Memory(Collector):
    metrics = (
        _job(
            "physical",
            "Memory held by the job",
            "Shared pages count once, and page cache not at all. A steady climb may be a leak.",
        ),
        _job("peak", "Most memory held so far"),
        _job("peak_upper", "Most memory that can have been held so far"),
        _job("virtual", "Virtual memory", "Address space. Much of it never takes real memory."),
        _job("shared", "Shared memory of the job", "Segments that its processes have mapped."),
        _job("swap", "Memory of the job in swap", "Memory that the kernel moved out to disk."),
        _job(
            "cgroup",
            "Memory charged to the cgroup",
            "Includes page cache, which the kernel gives back: reaching the limit is no fault.",
        ),
        _job("cgroup_peak", "Most memory ever charged to the cgroup"),
        _job("cgroup_held", "Anonymous and shared memory in the cgroup"),
        _job("monitor", "Anonymous memory of remorapy"),
        _job("cgroup_cache", "Page cache in the cgroup"),
        _job_count("cgroup_faults", "Page faults in the cgroup"),
        _job_count("oom_kills", "Out-of-memory kills in the cgroup"),
        _node("total", "Memory of the node"),
        _node("available", "Memory available", "What the node could still give, cache included."),
        _node("free", "Memory unused"),
        _node("cache", "Page cache", "File contents kept in memory, given back when needed."),
        _node("dev_shm", "Files in /dev/shm", "They take memory until they are deleted."),
        _node("node_swap", "Swap in use"),
        _node("huge", "Huge pages in use", "Taken from the pool that the site has set aside."),
        _node("transparent_huge", "Transparent huge pages"),
        _pages("swapped_in", "Read from swap", _SWAPPING),
        _pages("swapped_out", "Written to swap", _SWAPPING),
        _count("node_oom_kills", "Out-of-memory kills on the node"),
        _count("huge_faults", "Faults that took a transparent huge page"),
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        limit_bytes = host.cgroup.memory_limit_bytes()
        group = host.cgroup.group("memory")
        # Outside Slurm, a group without a limit is a login session or the whole machine.
        self._group = group if group and (group.is_job or limit_bytes) else None
        self._node_kills: float | None = None
        self._kills: dict[str, int] = {}
        host.note(memory_limit_bytes=limit_bytes, page_bytes=PAGE_BYTES)

    def read(self) -> Readings:
        readings = self._read_node()
        if self._group:
            readings |= self._read_cgroup(readings.get("memory.node_oom_kills"))
        job = self.host.job
        if job.refresh():
            memory = job.memory
            # The last sample finds the job gone, which says nothing of the time before.
            known = math.nan if self.host.stopping and not job.processes else 1
            readings["memory.physical"] = memory.held_bytes * known
            readings["memory.virtual"] = memory.virtual_bytes * known
            readings["memory.shared"] = memory.shared_bytes * known
            readings["memory.swap"] = memory.swap_bytes * known
            if self._group and self._group.is_job:
                readings["memory.monitor"] = job.monitor_bytes()
            readings["memory.peak"] = memory.peak_bytes
            readings["memory.peak_upper"] = memory.peak_upper_bytes
        return readings

    def _read_node(self) -> Readings:
        files = self.host.files
        found = fields(files.read("proc/meminfo"), _MEMINFO)
        swap_total, swap_free, huge_total, huge_free, huge_size = (
            found.pop(key, math.nan) for key, _ in _MEMINFO if "." not in key
        )
        found["memory.node_swap"] = swap_total - swap_free
        found["memory.huge"] = (huge_total - huge_free) * huge_size
        try:
            shm = os.statvfs(files.root + "dev/shm")
            found["memory.dev_shm"] = (shm.f_blocks - shm.f_bfree) * shm.f_frsize // 1024
        except OSError:
            pass
        return found | fields(files.read("proc/vmstat"), _VMSTAT)

    def _read_cgroup(self, node_kills: float | None) -> Readings:
        assert self._group
        files, folder, version = self.host.files, self._group.folder, self._group.version
        used, peak, events = _CGROUP_FILES[version]
        found = {
            "memory.cgroup": files.number(f"{folder}/{used}"),
            "memory.cgroup_peak": files.number(f"{folder}/{peak}"),
        }
        if self._group.is_job:
            stat = b"\n" + (files.read(f"{folder}/memory.stat") or b"")
            anon, file, shmem, faults = (field(stat, label) for label in _CGROUP_STAT[version])
            if anon is not None and file is not None:
                found["memory.cgroup_held"] = anon + (shmem or 0)
                found["memory.cgroup_cache"] = file - (shmem or 0)
                found["memory.cgroup_faults"] = faults
        if node_kills is None or node_kills != self._node_kills:
            self._node_kills = node_kills
            self._count_kills(folder, events, levels=2 * (version == 1 and self._group.is_job))
        if self._kills:
            found["memory.oom_kills"] = sum(self._kills.values())
        return {key: value for key, value in found.items() if value is not None}

    def _count_kills(self, folder: str, name: str, levels: int) -> None:
        """v1 counts a kill only in the victim's own group, which ends with its step."""
        kills = field(self.host.files.once(f"{folder}/{name}") or b"", b"\noom_kill ")
        if kills is not None:
            self._kills[folder] = kills
        for child in self.host.files.names(folder) if levels else ():
            if child.startswith(("step_", "task_")):
                self._count_kills(f"{folder}/{child}", name, levels - 1)


COLLECTOR = Memory
