"""Threads that queue for a CPU because of how the job was started."""

import math

import numpy as np

from remorapy.collect.files import parse_cpus
from remorapy.findings import wording
from remorapy.findings.case import Case
from remorapy.findings.node import Node
from remorapy.findings.rule import Finding, rule
from remorapy.units import count, number, percent

_SYMPTOMS = ["low-cpu-efficiency", "load-imbalance", "serial-job", "cpu-bound-gpu"]
_SYMPTOMS += ["mpi-bound", "mpi-wait-imbalance", "small-messages"]
_AT_WORK_CORES = 0.1
_QUEUED_CORES = 0.3
_QUEUED_SHARE = 0.15


def _working_threads(node: Node) -> float:
    """At most. Where others crowd the node, even a parent that only hands out work queues a lot."""
    table = node.processes
    return float(np.nansum(table.threads[table.cpu_s >= 0.1 * table.cpu_s.max(initial=0)]))


@rule("oversubscribed", hides=[*_SYMPTOMS, "bad-pinning"])
def oversubscribed(case: Case, *, oversubscribed_threads_per_cpu: float = 1.4) -> Finding | None:
    crowded = [
        node
        for node in case.nodes
        if node.figures["cpus"] and node.queued_cores > _QUEUED_CORES
        if node.used_cores + node.queued_cores
        > oversubscribed_threads_per_cpu * max(1, node.figures["cpus"])
        if _working_threads(node) > node.figures["cpus"]
    ]
    if not crowded:
        return None
    worst = max(crowded, key=lambda node: node.queued_cores)
    threads, cpus = worst.used_cores + worst.queued_cores, worst.figures["cpus"]
    message = (
        f"About {threads:.0f} threads competed for {count(cpus, 'CPU')}"
        f"{wording.on(case, [node.name for node in crowded])} and spent "
        f"{percent(worst.queued_cores / threads)} of their time in the queue."
    )
    workers = int((worst.processes.runnable_s > _AT_WORK_CORES * worst.recorded_s).sum())
    cores = max(1, math.floor(worst.figures["cores"]))
    if 0 < workers <= cpus:
        advice = f"Set OMP_NUM_THREADS={max(1, cores // workers)}, or the program's thread count."
    else:
        advice = f"Run at most {count(cores, 'rank')} or worker{'s' * (cores > 1)} a node."
    if more := wording.option(case, "threads", cores=round(threads / max(1, worst.rank_count))):
        advice += f" Or ask for {more}." * (worst.rank_count <= 1 and not case.request.whole_nodes)
    return Finding("warning", message, advice, "cpu.job")


def _crowded_cpus(node: Node, threads_per_cpu: float) -> tuple[float, str, int, int] | None:
    """Threads, the CPUs that they are bound to, their processes, and CPUs that none may use."""
    table = node.processes
    loads = table.runnable_s / node.recorded_s
    queued = (loads > _AT_WORK_CORES) & (table.cpu_s < (1 - _QUEUED_SHARE) * table.runnable_s)
    if not queued.any():  # as on most nodes, which saves reading the table again
        return None
    groups: dict[str, list[float]] = {}
    for row, load in zip(node.digest.table("processes"), loads.tolist(), strict=True):
        if row["cpus"] and load > _AT_WORK_CORES:
            groups.setdefault(row["cpus"], []).append(load)
    ids = {cpus: parse_cpus(cpus) for cpus in groups}
    taken = set().union(*ids.values())
    given = node.digest.fact("cpu_ids", [])
    spare = min(len(set(given) - taken), math.floor(node.figures["cpus"] or 0) - len(taken))
    worst = max(groups, key=lambda cpus: sum(groups[cpus]) / len(ids[cpus]), default=None)
    if not worst or spare < 1 or sum(groups[worst]) <= threads_per_cpu * len(ids[worst]):
        return None
    return sum(groups[worst]), worst, len(groups[worst]), spare


@rule("bad-pinning", hides=_SYMPTOMS)
def bad_pinning(case: Case, *, pinned_threads_per_cpu: float = 1.4) -> Finding | None:
    found = {n.name: c for n in case.nodes if (c := _crowded_cpus(n, pinned_threads_per_cpu))}
    if not found:
        return None
    threads, cpus, processes, spare = max(found.values())
    who = f"{processes} processes" if processes > 1 else f"About {number(round(threads))} threads"
    where = f"CPU {cpus}" if cpus.isdigit() else count(len(parse_cpus(cpus)), "CPU")
    message = (
        f"{who} were pinned to {where}{wording.on(case, list(found))}, "
        f"while {count(spare, 'other CPU')} had no work."
    )
    is_slurm = case.request.scheduler == "slurm"
    if processes > 1:
        flag = "srun --cpu-bind=cores" if is_slurm else "mpirun --bind-to core"
        advice = f"Give each its own core with {flag}; check taskset, numactl and OMP_PLACES."
    else:
        flag = f"srun --cpus-per-task={round(threads)}" if is_slurm else "mpirun --bind-to none"
        advice = f"Give the threads room with {flag}; check taskset and OMP_PLACES."
    return Finding("warning", message, advice, "cpu.core")
