"""NUMA: memory and page allocations of each NUMA node."""

from remorapy.collect.collector import Collector, Host, Readings, Unavailable, family
from remorapy.collect.files import field, fields

_NODES = "sys/devices/system/node"
_MEMINFO = (("used", b"MemUsed:"), ("free", b"MemFree:"), ("anonymous", b"AnonPages:"))
_NUMASTAT = (
    ("hits", b"numa_hit"),
    ("misses", b"numa_miss"),
    ("local", b"local_node"),
    ("remote", b"other_node"),
)
_memory = family("numa", "B", "gauge", "node", scale=1024, per="NUMA node")
_allocations = family("numa", "count", "counter", "node", per="NUMA node", max_rate=1e10)


class Numa(Collector):
    metrics = (
        _memory("used", "Memory used per NUMA node, cache included"),
        _memory("free", "Memory free per NUMA node"),
        _memory(
            "anonymous",
            "Program memory per NUMA node",
            "When one node holds it all, the other sockets reach it slowly.",
        ),
        _allocations("hits", "Pages allocated on the intended NUMA node"),
        _allocations(
            "misses",
            "Pages allocated here because the intended NUMA node was full",
            "These count allocations, not accesses.",
        ),
        _allocations("local", "Pages allocated by a CPU of the same NUMA node"),
        _allocations(
            "remote",
            "Pages allocated by a CPU of another NUMA node",
            "These count allocations, not accesses.",
        ),
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        files = host.files
        ids = [
            name[4:] for name in files.names(_NODES) if name[:4] == "node" and name[4:].isdigit()
        ]
        if not ids:
            raise Unavailable("the kernel shows no NUMA nodes")
        self._files = [
            (f"{_NODES}/node{n}/{file}", [(f"numa.{name}:{n}", label) for name, label in labels])
            for n in ids
            for file, labels in (("meminfo", _MEMINFO), ("numastat", _NUMASTAT))
        ]
        sizes = {
            n: field(files.once(f"{_NODES}/node{n}/meminfo") or b"", b"MemTotal:") for n in ids
        }
        host.note(
            numa_nodes={
                n: {"cpus": files.text(f"{_NODES}/node{n}/cpulist"), "bytes": kib and kib * 1024}
                for n, kib in sizes.items()
            }
        )

    def read(self) -> Readings:
        readings: Readings = {}
        for path, labels in self._files:
            readings |= fields(self.host.files.read(path), labels)
        return readings


COLLECTOR = Numa
