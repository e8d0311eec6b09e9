"""The energy that the job's nodes took, what that figure covers, and how hot they ran."""

from typing import Any

import numpy as np

from remorapy.job.model import Job
from remorapy.reduce.digest import Digest


def _joules(node: Digest, counter: str, gauge: str) -> float | None:
    """A meter's mean stands in for the moments in which it gave no reading."""
    total = node.total(counter)
    if total is None and (meter := node.series(gauge)):
        return float(np.nansum(meter.means)) * max(0.0, min(node.last_s, node.duration_s))
    return total


def _node(node: Digest) -> tuple[float, str] | None:
    """Its energy, and what that covers."""
    source = node.fact("power", {})
    own_j = _joules(node, "power.energy", "power.meter")
    covers = source.get("covers", "whole node")
    gpus_j = _joules(node, "gpu.energy", "gpu.power")
    if own_j is None:
        return None if gpus_j is None else (gpus_j, "GPUs")
    if gpus_j is None or source.get("has_gpus", True):
        return own_j, covers
    return own_j + gpus_j, f"{covers.replace(' and', ',')} and GPUs"


def figures(job: Job) -> dict[str, Any]:
    found: dict[str, Any] = {"energy_j": None}
    measured = {node: figure for node in job.nodes if (figure := _node(node))}
    if measured:
        found["energy_j"] = energy_j = sum(joules for joules, _ in measured.values())
        found["energy"] = {
            "covers": "; ".join(sorted({covers for _, covers in measured.values()})),
            "sources": sorted({n.fact("power", {}).get("source", "GPU driver") for n in measured}),
            "nodes": len(measured),
            "mean_w": energy_j / job.elapsed_s if job.elapsed_s else None,
            # A GPU's own counter has nothing of the other jobs on its node.
            "shared": any(job.is_shared(n) for n, (_, what) in measured.items() if what != "GPUs"),
        }
    if peaks := [peak for node in job.nodes if (peak := node.peak("temperature.cpu"))]:
        found["cpu_temperature_peak_c"] = max(peaks)
    return found
