"""Memory: too little, too much, growing, or in the wrong place."""

from typing import NamedTuple

import numpy as np

from remorapy.collect.files import parse_cpus
from remorapy.findings import wording
from remorapy.findings.case import Case
from remorapy.findings.node import Node
from remorapy.findings.rule import GIB, MIB, Finding, rule
from remorapy.job.figures.run import GUARD_CAUSE
from remorapy.units import duration, percent, size

_OWN_BYTES = 100 * MIB  # the script, srun and remorapy count against the limit too
_STRETCHES = 5
_UNITS = {"--mem-per-cpu": "CPU", "--mem-per-gpu": "GPU"}
_ENDINGS = {
    "out of memory": "ran out of memory",
    "probably out of memory": "probably ran out of memory",
    GUARD_CAUSE: "was stopped before it ran out of memory",
}


def _more_memory(case: Case, node: Node, factor: float) -> str:
    limit_bytes, total_bytes = (node.figures[f"memory_{x}_bytes"] for x in ("limit", "total"))
    if node.node_wide:  # the limit may not apply to processes that we can't find
        limit_bytes = None
    return wording.more_memory(case, limit_bytes, total_bytes, factor)


def _rate(bytes_per_s: float, elapsed_s: float) -> str:
    unit, seconds = (
        ("s", 1) if elapsed_s < 120 else ("min", 60) if elapsed_s < 7200 else ("h", 3600)
    )
    return f"{size(bytes_per_s * seconds)}/{unit}"


class _Growth(NamedTuple):
    bytes_per_s: float
    held_bytes: float
    at_s: float


def _steady_growth(case: Case, node: Node) -> _Growth | None:
    """A climb that goes on through every fifth of the run; the first may be the start-up."""
    series = node.digest.series("memory.physical")
    least_bytes = case.thresholds["memory_growth_bytes"]
    if not series or not node.memory_room_bytes or series.peak < least_bytes:
        return None
    rows = np.flatnonzero(~np.isnan(series.line))[:-1]  # in the last bin it frees all
    if len(rows) < 2 * _STRETCHES:
        return None
    marks = rows[np.arange(1, _STRETCHES + 1) * (len(rows) - 1) // _STRETCHES]
    held, time_s = series.line[marks], case.job.edges_s[marks + 1]
    if held[-1] - held[0] < max(least_bytes, 0.1 * held[-1]):
        return None
    slopes = np.diff(held) / np.diff(time_s)
    slope = (held[-1] - held[0]) / (time_s[-1] - time_s[0])
    # Memory that is freed and taken again can pass those marks by chance.
    line = series.line[rows[rows >= marks[0]]]
    fall = (np.maximum.accumulate(line) - line).max()
    if slopes.min() < slope / 3 or fall > (held[-1] - held[0]) / 4:
        return None
    return _Growth(float(slope), float(held[-1]), float(time_s[-1]))


@rule(
    "out-of-memory",
    hides=[
        *("memory-near-limit", "memory-growth", "swapping", "stalled", "time-limit", "io-wait"),
        *("low-cpu-efficiency", "serial-job", "load-imbalance", "gpu-idle", "cpu-bound-gpu"),
    ],
    needs_samples=False,
)
def out_of_memory(case: Case) -> Finding | None:
    cause, names = case.summary["cause"] or "", case.summary["cause_nodes"]
    if cause not in _ENDINGS:
        return None
    node = next(node for node in case.all_nodes if node.name == names[0])
    message = f"The job {_ENDINGS[cause]}{wording.on(case, names)}"
    unit = _UNITS.get(case.request.memory_option or "")
    if unit and case.request.memory_option_bytes:  # a step may have had only part of the limit
        message += f": its limit is {size(case.request.memory_option_bytes)} a {unit}"
    elif limit_bytes := node.figures["memory_limit_bytes"]:
        message += f": its limit is {size(limit_bytes)}"
    elif total_bytes := node.figures["memory_total_bytes"]:
        message += f": the node has {size(total_bytes)}"
    advice = _more_memory(case, node, 2)
    if cause == GUARD_CAUSE:
        advice += f" The guard keeps {size(case.summary['guard']['min_free_bytes'])} free."
    if node in case.nodes and (growth := _steady_growth(case, node)):
        advice += f" It grew by {_rate(growth.bytes_per_s, growth.at_s)} to the end: is it a leak?"
    return Finding("critical", f"{message}.", advice, "memory.physical")


@rule("memory-near-limit", needs_samples=False)
def memory_near_limit(case: Case, *, memory_near_limit_share: float = 0.9) -> Finding | None:
    shares = {
        node: peak / node.memory_room_bytes
        for node in case.all_nodes
        if node.memory_room_bytes and (peak := node.figures["memory_peak_bytes"])
        if peak > memory_near_limit_share * node.memory_room_bytes
    }
    if not shares:
        return None
    node = max(shares, key=lambda node: shares[node])
    is_limit = node.memory_room_bytes == node.figures["memory_limit_bytes"]
    message = (
        f"Memory peaked at {size(node.figures['memory_peak_bytes'])}"
        f"{wording.on(case, [node.name])}, {percent(shares[node])} of "
        f"{'the limit' if is_limit else 'all there is'}. A little more may kill the job."
    )
    advice = _more_memory(case, node, 1.25 * max(1.0, shares[node]))
    return Finding("warning", message, advice, "memory.physical")


@rule("memory-growth", hides=["memory-overrequested"])
def memory_growth(
    case: Case, *, memory_growth_bytes: float = 32 * MIB, memory_growth_horizon_s: float = 3600
) -> Finding | None:
    hits = [
        (growth.at_s + max(0, room - growth.held_bytes) / growth.bytes_per_s, room, growth, n.name)
        for n in case.nodes
        if (room := n.memory_room_bytes) and (growth := _steady_growth(case, n))
    ]
    if not hits:
        return None
    hit_s, room, growth, name = min(hits)
    limit_s = case.request.time_limit_s or 0
    if hit_s > max(memory_growth_horizon_s, limit_s, 2 * case.job.elapsed_s):
        return None
    message = (
        f"Memory grew steadily by {_rate(growth.bytes_per_s, growth.at_s)}"
        f"{wording.on(case, [name])}, and would reach the limit of {size(room)} "
        f"in a run of {duration(hit_s)}."
    )
    advice = "Before a longer run, look for a leak or for results that pile up in memory."
    return Finding("note" if case.succeeded else "warning", message, advice, "memory.physical")


def _needed_bytes(case: Case, node: Node, margin: float) -> float | None:
    """The value of the user's memory option that this node needs."""
    request, figures = case.request, node.figures
    upper, limit = figures["memory_peak_upper_bytes"], figures["memory_limit_bytes"]
    if not (upper and limit and request.memory_option_bytes):
        return None
    upper += node.digest.peak("memory.swap") or 0
    # An earlier command of the script may have been brief, and yet have needed more.
    earlier = 0.0
    if case.script_ran_before_s:
        peaks = node.digest.series("memory.cgroup_peak")
        if not peaks:
            return None
        earlier = float(np.nanmin(peaks.low))
    held = node.digest.peak("memory.cgroup_held") or 0  # with what it left in /dev/shm
    needed = max(margin * max(upper, held, earlier), upper + _OWN_BYTES)
    if request.memory_option == "--mem":
        return float(needed)
    # A step of one task gets only that task's part of the memory.
    table = node.processes
    ranked = table.rank >= 0
    ranks = np.unique(table.rank[ranked], return_inverse=True)[1]
    largest = np.bincount(ranks, table.memory_peak_bytes[ranked]).max(initial=0)
    task = margin * max(min(upper, largest), earlier)
    parts = max(1, limit // request.memory_option_bytes)
    if request.memory_option == "--mem-per-cpu":
        parts = min(parts, figures["cpus"] or parts)
        return float(max(needed / parts, task / (request.cpus_per_task or 1)))
    return float(max(needed / parts, task))


@rule("memory-overrequested")
def memory_overrequested(
    case: Case,
    *,
    memory_used_share: float = 0.5,
    memory_spare_bytes: float = GIB,
    memory_margin: float = 1.2,
) -> Finding | None:
    asked, upper = case.request.memory_option_bytes, case.summary["memory_peak_upper_bytes"]
    if not (asked and upper) or case.request.whole_nodes or not case.shows_the_need:
        return None
    fullest = max(case.all_nodes, key=lambda node: node.figures["memory_peak_upper_bytes"])
    limit, total = (fullest.figures[f"memory_{x}_bytes"] for x in ("limit", "total"))
    if not limit or upper >= memory_used_share * limit or limit - upper < memory_spare_bytes:
        return None
    if limit > 0.9 * (total or 0) and fullest.figures["cpus"] == fullest.digest.fact("node_cpus"):
        return None  # the whole node, by another name
    needs = [_needed_bytes(case, node, memory_margin) for node in case.all_nodes]
    needed = max(need or asked for need in needs)
    if needed > 0.8 * asked:
        return None
    peak = case.summary["memory_peak_bytes"] or 0
    amount = size(peak) if upper < 1.1 * peak else f"no more than {size(upper)}"
    message = f"Memory peaked at {amount} of the {size(limit)} requested"
    message += " a node." if len(needs) > 1 else "."
    advice = f"{wording.memory_option(case, needed)} is enough"
    advice += " for the script so far" * bool(case.script_ran_before_s)
    unit = _UNITS.get(case.request.memory_option or "")
    advice += f" with as many {unit}s." if unit else "."
    return Finding("note", message, advice, "memory.physical")


@rule("swapping", hides=["low-cpu-efficiency", "io-wait", "memory-overrequested"])
def swapping(
    case: Case, *, swap_in_bytes_per_s: float = MIB, swapped_share: float = 0.25
) -> Finding | None:
    """Pages that go out and stay out cost nothing; those that come back do."""
    for node in case.nodes:
        place = wording.on(case, [node.name])
        if not node.shared and "memory.swapped_in" in node.digest.metrics:
            rate = node.digest.mean("memory.swapped_in") or 0.0
            if rate > swap_in_bytes_per_s:
                message = f"{size(rate * node.recorded_s)} was read back from swap{place}."
                return Finding("warning", message, _more_memory(case, node, 2), "memory.swapped_in")
        elif (swapped := node.digest.mean("memory.swap") or 0.0) > 64 * MIB:
            share = swapped / (swapped + (node.digest.mean("memory.physical") or 0.0))
            if share > swapped_share:
                message = f"{size(swapped)}, {percent(share)} of the job's memory, was in swap"
                advice = _more_memory(case, node, 2)
                return Finding("warning", f"{message}{place}.", advice, "memory.swap")
    return None


def _lopsided(node: Node, least_share: float) -> tuple[str, float, float] | None:
    """The fullest NUMA node, its share of the memory, and the share of work done elsewhere."""
    memory = node.digest.series("numa.anonymous")
    if not memory or len(memory.instances) < 2 or not memory.mean > 0:
        return None
    fullest = int(np.nanargmax(memory.means))
    name, share = memory.instances[fullest], memory.means[fullest] / memory.mean
    if share < least_share or not (cores := node.digest.series("cpu.core")):
        return None
    layout = node.digest.fact("numa_nodes", {}).get(name, {})
    near = {str(cpu) for cpu in parse_cpus(layout.get("cpus", ""))}
    far = np.nansum(cores.means[[cpu not in near for cpu in cores.instances]])
    far /= max(np.nansum(cores.means), 1e-9)
    return (name, share, far) if near and far > 1 / 3 else None


@rule("numa-imbalance")
def numa_imbalance(
    case: Case, *, numa_share: float = 0.85, numa_bytes: float = GIB
) -> Finding | None:
    for node in case.nodes:
        if node.shared or node.used_cores < 2 or node.name in case.gpu_nodes:
            continue
        is_large = (node.figures["memory_peak_bytes"] or 0) >= numa_bytes
        if is_large and (found := _lopsided(node, numa_share)):
            name, share, far = found
            message = (
                f"{percent(share)} of the memory{wording.on(case, [node.name])} was on NUMA node "
                f"{name}, but {percent(far)} of the work ran on the others."
            )
            advice = (
                "Let each thread initialize its own data, with OMP_PROC_BIND=true; "
                "or start the program with numactl --interleave=all."
            )
            return Finding("warning", message, advice, "numa.anonymous")
    return None
