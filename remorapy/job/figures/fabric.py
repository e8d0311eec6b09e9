"""The fast network between the nodes, and the switches that they sit on."""

import math
from collections import defaultdict
from typing import Any

from remorapy.job.model import Job
from remorapy.reduce.digest import Digest
from remorapy.unknowns import sum_known, whole

_KINDS = ("infiniband", "slingshot")
_DIRECTIONS = ("sent", "received")
_TOTALS = {
    "sent_bytes": "sent",
    "received_bytes": "received",
    "packets_sent": "packets_sent",
    "packets_received": "packets_received",
    "congestion": "congestion",
}
_JITTER = 1.1  # further above its link's rate, a port has told the wrong rate


def _total(node: Digest, name: str) -> float | None:
    return sum_known(node.total(f"{kind}.{name}") for kind in _KINDS)


def _busiest_link(nodes: list[Digest]) -> tuple[float | None, float | None]:
    """The highest share of its rate that any port reached in one direction, and that rate."""
    links = []
    for node in nodes:
        for kind in _KINDS:
            ports = node.fact(f"{kind}_ports", {})
            for series in filter(None, (node.series(f"{kind}.{way}") for way in _DIRECTIONS)):
                for port, peak in zip(series.instances, series.peaks.tolist(), strict=True):
                    if (rate := ports.get(port, [None, None])[1]) and not math.isnan(peak):
                        links.append((peak / rate, rate))
    if not links:
        return None, None
    share, rate = max(links)
    return (min(1.0, share), rate) if share < _JITTER else (None, rate)


def _fabric(job: Job) -> dict[str, Any] | None:
    nodes, stuck = [], defaultdict(list)
    types: set[str] = set()
    kinds: set[str] = set()
    for node in job.nodes:
        ports = {kind: found for kind in _KINDS if (found := node.fact(f"{kind}_ports"))}
        if ports or any(f"{kind}.sent" in node.metrics for kind in _KINDS):
            nodes.append(node)
        kinds.update(ports)
        types.update(port[0] for found in ports.values() for port in found.values())
        for name in {name for kind in ports for name in node.fact(f"{kind}_saturated", [])}:
            stuck[name].append(node.name)
    if not nodes:
        return None
    errors = {node.name: _total(node, "errors") for node in nodes}
    share, rate = _busiest_link(nodes)
    return (
        {"types": sorted(types), "series": sorted(kinds)}
        | {key: whole(sum_known(_total(n, name) for n in nodes)) for key, name in _TOTALS.items()}
        | {
            "errors": whole(sum_known(errors.values())),
            "error_nodes": [name for name, count in errors.items() if count and count > 0.5],
            "link_bytes_per_s": rate,
            "peak_link_share": share,
            "saturated": any(way in stuck for way in _DIRECTIONS),
            "saturated_counters": dict(sorted(stuck.items())),
            "shared": any(job.is_shared(node) for node in nodes),
        }
    )


def _switches(job: Job) -> dict[str, list[str]]:
    switches = defaultdict(list)
    for node in job.nodes:
        if path := node.fact("switches"):
            switches[path[-1]].append(node.name)
    return dict(sorted(switches.items()))


def figures(job: Job) -> dict[str, Any]:
    found = {"fabric": _fabric(job), "switches": _switches(job)}
    return {key: value for key, value in found.items() if value}
