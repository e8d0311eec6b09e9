"""Network file systems, by mount point. Their counters are node-wide."""

import math
from collections import Counter, defaultdict
from typing import Any

from remorapy.job.model import Job

_PER = "file system"
_KINDS = "metadata_kinds"
_TOTALS = {
    "read_bytes": "read",
    "write_bytes": "write",
    "read_ops": "reads",
    "write_ops": "writes",
    "metadata_ops": "metadata",
}
_PEAKS = {
    "max_iops": ("reads", "writes", "metadata"),
    "max_read_bytes_per_s": ("read",),
    "max_write_bytes_per_s": ("write",),
    "max_metadata_per_s": ("metadata",),
}


class _Mount:
    def __init__(self) -> None:
        self.totals: dict[str, float] = defaultdict(float)
        self.kinds: dict[str, float] = defaultdict(float)
        self.sources: set[str] = set()
        self.shared = False


def _mounts(job: Job, kind: str) -> dict[str, _Mount]:
    mounts: dict[str, _Mount] = defaultdict(_Mount)
    for node in job.nodes:
        here = set()
        for name in (*_TOTALS.values(), _KINDS):
            series = node.series(f"{kind}.{name}")
            totals = zip(series.instances, series.totals.tolist(), strict=True) if series else ()
            for instance, total in totals:
                if math.isnan(total):
                    continue
                if name == _KINDS:
                    operation, _, point = instance.partition(" ")
                    mounts[point].kinds[operation] += total
                else:
                    mounts[instance].totals[name] += total
                    here.add(instance)
        sources, shared = node.fact(f"{kind}_sources", {}), bool(here) and job.is_shared(node)
        for point in here:
            mounts[point].sources.add(sources.get(point, ""))
            mounts[point].shared |= shared
    return mounts


def _figures(job: Job, kind: str, point: str, mount: _Mount) -> dict[str, Any]:
    totals = mount.totals

    def peak(names: tuple[str, ...]) -> float | None:
        if not any(name in totals for name in names):
            return None
        busy = [f"{kind}.{name}" for name in names if totals.get(name)]
        return job.peak_of_sum(busy, point) if busy else 0.0

    kinds = Counter({name: round(count) for name, count in mount.kinds.items()})
    return (
        {"type": kind}
        | {key: round(totals[name]) if name in totals else None for key, name in _TOTALS.items()}
        | {"metadata_by_kind": dict((+kinds).most_common())}
        | {key: peak(names) for key, names in _PEAKS.items()}
        # Where some nodes could count no bytes, the sum is not exact either.
        | {"estimated": "read" in totals and bool(mount.sources & {"estimate", "metadata"})}
        | {"shared": mount.shared}
    )


def figures(job: Job) -> dict[str, Any]:
    kinds = {
        name.partition(".")[0] for name, m in job.metrics.items() if m.bursts and m.per == _PER
    }
    found = {
        point: _figures(job, kind, point, mount)
        for kind in sorted(kinds)
        for point, mount in _mounts(job, kind).items()
    }
    counted = {figures["type"] for figures in found.values() if figures["read_bytes"] is not None}
    uncounted = {
        point: kind
        for node in job.nodes
        for point, kind in node.fact("parallel_mounts", {}).items()
        if kind not in counted
    }
    result = {"filesystems": dict(sorted(found.items())), "uncounted_filesystems": uncounted}
    return {key: value for key, value in result.items() if value}
