"""The job's own CPU time, memory and I/O, in all and by node."""

from typing import Any

from remorapy.job.model import NO_RECORD, Job
from remorapy.reduce.attribution import EXACT, LOWER_BOUND, NODE_WIDE
from remorapy.reduce.digest import Digest
from remorapy.unknowns import sum_known, whole


def _memory_limit_bytes(job: Job, node: Digest) -> int | None:
    """What the job may hold here, if less than the node has."""
    limit: int | None = node.fact("memory_limit_bytes")
    request = job.request
    if not limit and request.memory_option_bytes:
        times = {"--mem": 1, "--mem-per-cpu": node.fact("cpus")}.get(request.memory_option or "")
        limit = round(times * request.memory_option_bytes) if times else None
    return limit if limit and limit <= (node.peak("memory.total") or limit) else None


def _node(job: Job, node: Digest) -> dict[str, Any]:
    return {
        "state": job.state(node),
        "samples": node.samples,
        "cpu_s": node.total("cpu.job"),
        "cores": node.fact("cores"),
        "cpus": node.fact("cpus"),
        "memory_peak_bytes": whole(node.fact("memory_peak_bytes")),
        "memory_peak_upper_bytes": whole(node.fact("memory_peak_upper_bytes")),
        "memory_limit_bytes": _memory_limit_bytes(job, node),
        "memory_total_bytes": whole(node.peak("memory.total")),
        "read_bytes": whole(node.total("io.read")),
        "write_bytes": whole(node.total("io.write")),
        "monitor_cpu_s": node.total("cpu.monitor"),
        "recorded_s": max(0.0, min(node.last_s, job.elapsed_s)),
        "basis": node.fact("basis"),
        "shared": job.is_shared(node),
        "damage": node.damage,
        "samples_left_in": node.fact("samples_left_in"),
        "collectors": node.fact("collectors", {}),
    }


def _basis(job: Job, topic: str) -> str:
    found = {node.fact("basis")[topic] for node in job.nodes}
    if NODE_WIDE in found:
        return NODE_WIDE
    return EXACT if found == {EXACT} and job.complete else LOWER_BOUND


def _efficiency(nodes: list[dict[str, Any]]) -> float | None:
    """Over the time that was recorded. Both threads of a core at work are still 100%."""
    known = [node for node in nodes if node["cpu_s"] is not None and node["cores"]]
    offered_s = sum(node["cores"] * node["recorded_s"] for node in known)
    used_s = sum(min(node["cpu_s"], node["cores"] * node["recorded_s"]) for node in known)
    return used_s / offered_s if offered_s else None


def figures(job: Job) -> dict[str, Any]:
    nodes = {node.name: _node(job, node) for node in job.nodes}
    rows = list(nodes.values())
    fullest = max(nodes, key=lambda name: nodes[name]["memory_peak_bytes"] or 0, default=None)
    uppers = [row["memory_peak_upper_bytes"] for row in rows]
    virtual = [  # sampled, while the physical peak is known between samples too
        max(size, node.fact("memory_peak_bytes", 0))
        for node in job.nodes
        if (size := node.peak("memory.virtual"))
    ]
    missing = {
        name: {"state": "missing", "samples": 0, "cpu_s": None, "memory_peak_bytes": None}
        | {"monitor_cpu_s": None, "collectors": {}, "damage": None if why == NO_RECORD else why}
        for name, why in job.missing.items()
    }
    return {
        "cpu_s": sum_known(row["cpu_s"] for row in rows),
        "cores": sum_known(row["cores"] for row in rows),
        "cpu_efficiency": _efficiency(rows),
        "memory_peak_bytes": nodes[fullest]["memory_peak_bytes"] if fullest else None,
        "memory_peak_upper_bytes": max(uppers) if uppers and None not in uppers else None,
        "memory_peak_node": fullest,
        "memory_virtual_peak_bytes": round(max(virtual, default=0)) or None,
        "read_bytes": whole(sum_known(row["read_bytes"] for row in rows)),
        "write_bytes": whole(sum_known(row["write_bytes"] for row in rows)),
        "syscall_read_bytes": whole(job.total("io.syscall_read")),
        "syscall_write_bytes": whole(job.total("io.syscall_write")),
        "basis": {topic: _basis(job, topic) for topic in ("cpu", "memory", "io")},
        "nodes": {name: nodes.get(name) or missing[name] for name in job.node_names},
    }
