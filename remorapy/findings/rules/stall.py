"""A job that stopped working but did not end."""

import numpy as np

from remorapy.findings.case import Case
from remorapy.findings.rule import Finding, rule
from remorapy.record import schedule
from remorapy.units import duration, percent

# A job is at work while one of these is above its level on any node.
_SIGNS_OF_LIFE = {"gpu.util": 0.02, "io.read": 1e5, "io.write": 1e5}
_SIGNS_OF_LIFE |= {"io.syscall_read": 1e5, "io.syscall_write": 1e5}
_METADATA_PER_S = 50  # listing or deleting files on a network file system takes little CPU time
_ENDING = 4  # samples
_UNEVEN_END_BINS = 2  # the nodes of a running or killed job don't end on the same sample


@rule(
    "stalled",
    hides=[
        *("low-cpu-efficiency", "serial-job", "load-imbalance", "time-limit"),
        *("gpu-idle", "cpu-bound-gpu"),
    ],
)
def stalled(
    case: Case,
    *,
    stalled_cores: float = 0.05,
    stalled_share: float = 0.25,
    stalled_s: float = 1800,
) -> Finding | None:
    job = case.job
    if not case.all_bounded or case.unseen_gpu_nodes:
        return None
    cpu = np.max([node.ceiling.line for node in case.nodes if node.ceiling], axis=0)
    known = np.flatnonzero(~np.isnan(cpu))
    if not len(known) or known[-1] < len(cpu) - 1 - _UNEVEN_END_BINS:
        return None
    # Winding up, or being killed, takes a little CPU time: the last moments don't count.
    period_s = schedule.period_at(job.elapsed_s, job.settings.period)
    bins = min(known[-1], np.searchsorted(job.edges_s[1:], job.elapsed_s - _ENDING * period_s))
    active = ~(cpu[:bins] < stalled_cores)
    if not active.any() or active[-1]:
        return None
    for name in job.metrics:
        if level := _SIGNS_OF_LIFE.get(name) or name.endswith(".metadata") * _METADATA_PER_S:
            active |= (job.lines(name)[:, :bins] > level).any(axis=0)

    ends_s = job.edges_s[1:][np.flatnonzero(active)]
    quiet_s = job.elapsed_s - ends_s[-1]
    least_s = case.thresholds["min_samples"] * period_s
    worked_s = np.diff(job.edges_s)[:bins] @ active
    if (
        active[-1]
        or quiet_s < max(least_s, min(stalled_s, stalled_share * job.elapsed_s))
        or quiet_s < 2 * np.diff(ends_s).max(initial=0)  # it has paused like this before
        or worked_s < max(least_s / 4, min(60, job.elapsed_s / 50))  # it only started up
    ):
        return None
    message = (
        f"All work stopped after {duration(ends_s[-1])}; nothing happened in the last "
        f"{duration(quiet_s)} ({percent(quiet_s / job.elapsed_s)} of the run)."
    )
    advice = "Look at the program's last output for a deadlock, a dead rank or a wait for input."
    if case.summary["cause"] == "time limit":
        advice += " More time would not help."
    return Finding("warning" if case.succeeded else "critical", message, advice, "cpu.job")
