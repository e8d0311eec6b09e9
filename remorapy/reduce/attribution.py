"""Decides what of a node's CPU time, memory and I/O was the command's, and how sure that is.

Sampled processes are certainly the command's, but miss what others reaped. The Slurm job's cgroup
misses nothing, but also has whatever else ran in the job. docs/numbers.md has the rules.
"""

from typing import Any

import numpy as np

from remorapy.record.metric import Metric
from remorapy.record.node import Array, NodeRecord
from remorapy.reduce.samples import Samples, derive

EXACT, LOWER_BOUND, NODE_WIDE = "exact", "lower bound", "node-wide"
_SLACK_S = 0.05  # of CPU time: an idle shell, or `tee`
_SLACK = 0.01
_LATE_S = 0.2
_STRAY_S = 0.2


def is_evidence(metric: Metric) -> bool:
    """Whether `attribute` may need it to get other series right."""
    return metric.name.startswith(("cpu.", "memory.")) and not metric.per


def _total(samples: dict[str, Samples], name: str) -> float:
    return float(np.nansum(samples[name].totals())) if name in samples else 0.0


def _column(record: NodeRecord, name: str) -> Array | None:
    raw = record.raw.get(name)
    return raw.values[:, 0] * raw.metric.scale if raw else None


def _highest(values: Array | None) -> float | None:
    return None if values is None or np.isnan(values).all() else float(np.nanmax(values))


def _rates_at(samples: Samples, time_s: Array) -> Array:
    rows = np.minimum(np.searchsorted(samples.time_s, time_s), len(samples.time_s) - 1)
    return np.asarray(np.nan_to_num(samples.values[rows]))


def attribute(record: NodeRecord) -> tuple[dict[str, Samples], dict[str, Any]]:
    """All series, with `cpu.job` and `memory.physical` at their best; and facts about those."""
    derived = (derive(raw) for raw in record.raw.values())
    samples = {s.metric.name: s for s in derived if len(s.time_s) and not np.isnan(s.values).all()}
    facts, launch = record.facts, record.run.launch
    sampled_s, cgroup_s = _total(samples, "cpu.job"), _total(samples, "cpu.cgroup")
    beside_s = _total(samples, "cpu.monitor") + _total(samples, "cpu.neighbours")
    slack_s = max(_SLACK_S, _SLACK * cgroup_s)

    has_cgroup = launch == "slurm" and "cpu.cgroup" in samples
    alone = has_cgroup and _total(samples, "cpu.neighbours") < slack_s
    alone = alone and not facts.get("ending", {}).get("company")
    on_time = all(raw.time_s[0] < _LATE_S for raw in record.raw.values() if raw.collector == "cpu")
    all_seen = bool(facts.get("accounts_exact")) and record.end == "stopped"
    if launch in ("slurm", "ssh"):
        all_seen = all_seen and has_cgroup and cgroup_s - beside_s - sampled_s < slack_s

    if _unidentified(record, samples, max(sampled_s, cgroup_s - beside_s)):
        return _node_wide(record, samples)
    if alone and not all_seen and cgroup_s - beside_s > sampled_s:
        samples["cpu.job"] = _cgroup_cpu(samples, cgroup_s - beside_s)
    basis = {
        "cpu": EXACT if all_seen or (alone and on_time) else LOWER_BOUND,
        "io": EXACT if all_seen else LOWER_BOUND,
        "memory": EXACT,
    }
    peak, upper = (_highest(_column(record, f"memory.{name}")) for name in ("peak", "peak_upper"))
    if not all_seen:
        from_start = on_time and record.run.attached is None
        least, most = _cgroup_peak(record, samples, alone and from_start)
        peak = max(peak, least) if peak is not None and least else peak
        upper = max(most, peak) if most is not None and peak is not None else None
    if peak == 0 and (upper or facts.get("processes_seen")):
        peak = None  # it ended before it could be looked at
    return samples, {"basis": basis, "memory_peak_bytes": peak, "memory_peak_upper_bytes": upper}


def _unidentified(record: NodeRecord, samples: dict[str, Samples], known_s: float) -> bool:
    """Whether the job's work here was probably done by processes that we could not tie to it."""
    blind = record.run.launch in ("slurm", "ssh") and "cpu.cgroup" not in samples
    if blind and not record.facts.get("processes_seen"):
        return True
    return _total(samples, "cpu.strays") > max(_STRAY_S, known_s)


def _node_wide(
    record: NodeRecord, samples: dict[str, Samples]
) -> tuple[dict[str, Samples], dict[str, Any]]:
    own = {name: s for name, s in samples.items() if s.metric.scope == "job"}
    samples = {name: s for name, s in samples.items() if name not in own or name == "cpu.monitor"}
    if "cpu.job" in own and "cpu.user" in samples and "cpu.system" in samples:
        user = samples["cpu.user"]
        metric = own["cpu.job"].metric._replace(scope="node")
        busy = user.values + _rates_at(samples["cpu.system"], user.time_s)
        samples["cpu.job"] = user._replace(metric=metric, values=busy)
    peak = None
    if "memory.physical" in record.raw and {"memory.total", "memory.available"} <= samples.keys():
        total = samples["memory.total"]
        metric = record.raw["memory.physical"].metric._replace(scope="node")
        used = total.values - samples["memory.available"].values
        samples["memory.physical"], peak = (
            total._replace(metric=metric, values=used),
            _highest(used),
        )
    basis = dict.fromkeys(("cpu", "io", "memory"), NODE_WIDE)
    return samples, {"basis": basis, "memory_peak_bytes": peak, "memory_peak_upper_bytes": None}


def _cgroup_cpu(samples: dict[str, Samples], total_s: float) -> Samples:
    cgroup = samples["cpu.cgroup"]
    rates = np.nan_to_num(cgroup.values)
    for name in ("cpu.monitor", "cpu.neighbours"):
        rates = rates - _rates_at(samples[name], cgroup.time_s)
    rates = np.maximum(rates, 0)
    rates *= total_s / (cgroup.span_s @ rates[:, 0])  # what clipping the noise added
    return cgroup._replace(metric=samples["cpu.job"].metric, values=rates)


def _cgroup_peak(
    record: NodeRecord, samples: dict[str, Samples], alone: bool
) -> tuple[float | None, float | None]:
    """Bounds of the peak from the job's cgroup. If `alone`, also mends `memory.physical`."""
    held, cache, faults, used, peak, huge_faults = (
        _column(record, f"memory.{name}")
        for name in (
            "cgroup_held",
            "cgroup_cache",
            "cgroup_faults",
            "cgroup",
            "cgroup_peak",
            "huge_faults",
        )
    )
    if held is None or cache is None or faults is None or used is None or len(held) < 2:
        return None, None
    before = held[0] if alone else 0.0  # the monitor, the script, and files left in /dev/shm
    monitor = _column(record, "memory.monitor")
    ours = np.zeros(len(held)) if monitor is None else np.nan_to_num(monitor - monitor[0]).clip(0)
    if alone and "memory.physical" in samples:
        physical = samples["memory.physical"]
        if len(physical.values) == len(held):
            better = np.maximum(physical.values, np.nan_to_num(held - before - ours)[:, None])
            samples["memory.physical"] = physical._replace(values=better)

    # Between two samples, memory grows only by page faults, and never past the cgroup's peak.
    page = record.facts["page_bytes"]
    most = held[:-1] + np.diff(faults) * page
    if huge_faults is not None:
        most += np.diff(huge_faults) * page * page / 8
    least = held[1:]
    if peak is not None:
        most = np.fmin(most, peak[1:] - np.minimum(cache[:-1], cache[1:]))
        not_held = np.maximum((used - held)[:-1], (used - held)[1:])  # cache and kernel memory
        least = np.where(
            np.diff(peak) > 0, np.fmax(least, np.fmin(most, peak[1:] - not_held)), least
        )
    upper = _highest(np.fmax(most, held[1:]) - before)
    return _highest(least - before - np.maximum(ours[:-1], ours[1:])) if alone else None, upper
