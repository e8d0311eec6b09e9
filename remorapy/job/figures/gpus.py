"""The job's GPUs, each and together. Activities are means over the job."""

import math
from collections import Counter, defaultdict
from typing import Any

from remorapy.collect.gpu.flops import PRECISIONS
from remorapy.collect.gpu.source import Values
from remorapy.job.model import Job
from remorapy.reduce.digest import Digest
from remorapy.unknowns import mean_known, sum_known, whole

_ACTIVITIES = ("engine", "sm", "tensor", "dram", "hmma", "imma", "dfma", "fp16", "fp32", "fp64")
_PROFILED = (*(f"{name}_active" for name in _ACTIVITIES), "int_active", "sm_occupancy")
# With more of the GPU's busy time unprofiled, a mean would not be the job's.
_MOST_UNPROFILED = 0.2
_UNPROFILED_SLACK = 0.002  # of the job's time
_LEAST_EXPLAINED = 0.9  # of the profiled time, for a FLOP rate
_LEAST_FLOPS = 1e10  # below this, no precision stands out from stray instructions
_IDLE_UTIL = 0.005

_PEAKS = ("util", "memory_job", "memory_used", "temperature")
_COUNTS = ("energy", "ecc_errors", "ecc_corrected", "xid_errors")
_BASIC = ("util", "power", "throttled", "power_capped")
_RATES = (
    "flops",
    "memory_bandwidth",
    "pcie_sent",
    "pcie_received",
    "nvlink_sent",
    "nvlink_received",
)
_USED = {*_PROFILED, *_PEAKS, *_COUNTS, *_BASIC, *_RATES, "util_unprofiled"}

_Statistics = tuple[Values, Values, Values]  # means, peaks and totals: those that are known


def _statistics(node: Digest) -> dict[str, _Statistics]:
    found: dict[str, _Statistics] = defaultdict(lambda: ({}, {}, {}))
    for name in _USED:
        if series := node.series(f"gpu.{name}"):
            for kind, values in enumerate((series.means, series.peaks, series.totals)):
                for instance, value in zip(series.instances, values.tolist(), strict=True):
                    if not math.isnan(value):
                        found[instance][kind][name] = value
    return found


def _memory_peak_bytes(facts: dict[str, Any], peaks: Values) -> float | None:
    """In containers the driver hides or renumbers PIDs. Then only the GPU's total tells."""
    if own_bytes := peaks.get("memory_job"):
        return own_bytes
    if facts.get("shared") or "memory_used" not in peaks:
        return None
    return peaks["memory_used"] - (facts.get("memory_before_bytes") or 0)


def _flops(peak_flops: Values, means: Values, totals: Values) -> dict[str, Any]:
    rate = means.get("flops")
    if rate and means.get("sm_active"):  # total / mean is the time for which a series is known
        known_s, profiled_s = totals["flops"] / rate, totals["sm_active"] / means["sm_active"]
        rate = rate if known_s >= _LEAST_EXPLAINED * profiled_s else None
    if rate is None or not peak_flops:
        return dict.fromkeys(("tflops", "precision", "peak_tflops", "flops_share_of_peak"))
    active = dict(means)
    others = sum(means.get(f"{kind}_active", 0.0) for kind in ("hmma", "imma"))
    active.setdefault("dfma_active", means.get("tensor_active", 0.0) - others)
    pipe = max(peak_flops, key=lambda pipe: peak_flops[pipe] * active.get(pipe, 0.0))
    computes = rate >= _LEAST_FLOPS
    return {
        "tflops": rate / 1e12,
        "precision": PRECISIONS[pipe] if computes else None,
        "peak_tflops": peak_flops[pipe] / 1e12 if computes else None,
        "flops_share_of_peak": rate / peak_flops[pipe],
    }


def _gpu(node: str, facts: dict[str, Any], statistics: _Statistics) -> dict[str, Any]:
    means, peaks, totals = statistics
    missing = facts.get("missing")
    most_unprofiled = _MOST_UNPROFILED * means.get("util", 0.0) + _UNPROFILED_SLACK
    if means.get("util_unprofiled", 0.0) > most_unprofiled or "sm_active" not in means:
        missing = missing or "the GPU's work was too brief to measure them"
        means = {name: means[name] for name in _BASIC if name in means}
    else:
        missing = None
    copied = ("name", "has_tf32", "allocated", "shared", "memory_total_bytes")
    return (
        {"node": node, "uuid": facts["uuid"], "instance": facts["instance"]}
        | {key: facts.get(key) for key in (*copied, "pcie_link_bytes_per_s")}
        | {"util": means.get("util"), "util_peak": peaks.get("util")}
        | {name: means.get(name) for name in _PROFILED}
        | _flops(facts.get("peak_flops", {}), means, totals)
        | {
            "missing": missing,
            "memory_peak_bytes": whole(_memory_peak_bytes(facts, peaks)),
            "memory_bytes_per_s": means.get("memory_bandwidth"),
            "pcie_bytes_per_s": sum_known(map(means.get, ("pcie_sent", "pcie_received"))),
            "nvlink_bytes_per_s": sum_known(map(means.get, ("nvlink_sent", "nvlink_received"))),
            "power_w": means.get("power"),
            "energy_j": totals.get("energy", totals.get("power")),
            "throttled_fraction": means.get("throttled"),
            "power_capped_fraction": means.get("power_capped"),
            "temperature_peak_c": peaks.get("temperature"),
            "ecc_errors": whole(totals.get("ecc_errors")),
            "ecc_corrected": whole(totals.get("ecc_corrected")),
            "xid_errors": whole(totals.get("xid_errors")),
            "xid_codes": facts.get("xid_codes", []),
        }
    )


def _together(gpus: list[dict[str, Any]]) -> dict[str, Any]:
    """A sum is given only if every GPU is in it."""
    activities = ("util", "sm_active", "tensor_active", "dram_active")
    total = {key: mean_known(gpu[key] for gpu in gpus) for key in activities}
    share = mean_known(gpu["flops_share_of_peak"] for gpu in gpus)
    for key in ("tflops", "memory_bytes_per_s"):
        values = [gpu[key] for gpu in gpus]
        total[key] = None if None in values else sum(values)
    by_precision: Counter[str] = Counter()
    for gpu in gpus:
        by_precision[gpu["precision"]] += gpu["tflops"] or 0
    return total | {
        "precision": by_precision.most_common(1)[0][0],
        "flops_share_of_peak": share if total["tflops"] else None,
        "idle": sum(gpu["util"] is not None and gpu["util_peak"] < _IDLE_UTIL for gpu in gpus),
    }


def _unseen(job: Job, gpus: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Slurm tells the job's total, so the nodes named are those with less than an even share."""
    count = (job.request.gpus or 0) - len(gpus)
    if count <= 0 or not any("gpu" in node.fact("collectors", {}) for node in job.nodes):
        return None
    seen = Counter(gpu["node"] for gpu in gpus)
    even = (count + len(gpus)) / len(job.node_names)
    return {"count": count, "nodes": [name for name in job.node_names if seen[name] < even]}


def figures(job: Job) -> dict[str, Any]:
    gpus = []
    for node in job.nodes:
        if found := node.fact("gpus"):
            statistics = _statistics(node)
            gpus += [_gpu(node.name, facts, statistics[facts["instance"]]) for facts in found]
    return {
        "gpus": gpus,
        "gpus_together": _together(gpus) if gpus else None,
        "gpus_unseen": _unseen(job, gpus),
    }
