"""Cores and nodes that the job held but did not use."""

import math

import numpy as np

from remorapy.findings import wording
from remorapy.findings.case import Case
from remorapy.findings.node import Node
from remorapy.findings.rule import Finding, rule
from remorapy.record.node import Array
from remorapy.units import count, duration, number, percent

_HEADROOM = 1.2
_KNOWN_NODES = 0.9
_IN_THE_TABLE = 0.8  # of the CPU time; the rest is of processes too brief to be seen
_AT_WORK_CORES = 0.2


def _own_cores(node: Node) -> float | None:
    """Without a request, a job has a claim to one core a rank."""
    if node.granted_cores:
        return node.granted_cores
    cores = node.figures["cores"]
    return min(cores, node.rank_count) if cores and node.rank_count > 1 else None


def _fewer_cores(case: Case, wanted: float, granted: float) -> str:
    """Empty if the request can't shrink."""
    tasks = case.request.tasks or 1
    if (case.request.cpus_per_task or 1) > 1:
        each = math.ceil(_HEADROOM * wanted / tasks)
        fewer = each < granted / tasks
        return wording.option(case, "threads", cores=each) if fewer else ""
    cores = max(len(case.nodes), math.ceil(_HEADROOM * wanted))
    per_node = math.ceil(cores / len(case.nodes))
    option = wording.option(case, "tasks", cores=cores, cores_per_node=per_node)
    return option if cores < granted else ""


@rule("low-cpu-efficiency")
def low_cpu_efficiency(case: Case, *, cpu_efficiency_share: float = 0.65) -> Finding | None:
    nodes = [(n, n.ceiling, cores) for n in case.nodes if n.ceiling and (cores := _own_cores(n))]
    if case.gpu_nodes or len(nodes) < _KNOWN_NODES * len(case.job.node_names):
        return None
    granted = sum(cores for _, _, cores in nodes)
    wanted = sum(min(cores, node.wanted_cores) for node, _, cores in nodes)
    if wanted >= cpu_efficiency_share * granted:
        return None
    used = sum(min(cores, ceiling.mean) for _, ceiling, cores in nodes)
    share = used / granted
    if not all(ceiling.exact for _, ceiling, _ in nodes):
        amount = f"at most {percent(math.ceil(share * 100) / 100)}"
    elif granted == case.summary["cores"]:
        amount = percent(case.summary["cpu_efficiency"])  # as the summary's own line has it
    else:
        amount = percent(share)
    ranks = len(case.ranks.ids)
    fewer = _fewer_cores(case, wanted, granted)
    if wanted < _AT_WORK_CORES * max(1, ranks) or ranks >= granted or not fewer:
        advice = "Find what it waits for: slow I/O, locks, sleeps or a remote service."
    elif case.request.whole_nodes:
        advice = "Start a rank or thread for each core, or use fewer nodes."
    else:
        advice = f"Start more ranks or threads, or use {fewer}.{wording.keeping_memory(case)}"
    message = f"The job used {amount} of its {count(granted, 'core')}."
    return Finding("warning", message, advice, "cpu.job")


def _is_serial(case: Case) -> bool:
    if not case.all_bounded or case.gpu_nodes or len(case.ranks.ids) > 1:
        return False
    most = case.thresholds["serial_cores"]
    if not 0.5 <= sum(node.wanted_cores for node in case.nodes) <= most:
        return False
    line = np.nansum([node.ceiling.line for node in case.nodes if node.ceiling], axis=0)
    return bool(np.mean(line > 1.25 * most) < 0.05)  # a parallel stage needs its cores


@rule("serial-job", hides=["low-cpu-efficiency"])
def serial_job(case: Case, *, serial_cores: float = 1.2) -> Finding | None:
    granted = sum(node.granted_cores or 0 for node in case.nodes)
    if granted < 2 or granted <= serial_cores or not _is_serial(case):
        return None
    advice = f"Use {wording.option(case, 'serial')}"
    advice += " on a shared node" * case.request.whole_nodes
    advice += f", or start it in parallel ({wording.launcher(case)}, OMP_NUM_THREADS)."
    message = f"The job worked on only 1 of its {count(granted, 'core')}."
    return Finding("warning", message, advice + wording.keeping_memory(case), "cpu.job")


def _fewer_nodes(case: Case, idle: list[Node]) -> tuple[str, str]:
    """The options, and what to add about memory. The tasks must fit on the nodes that are left."""
    total = len(case.job.node_names)
    working = total - len(idle)
    cores = sum(node.granted_cores or node.figures["cores"] or 1 for node in case.nodes)
    fewer = wording.option(case, "nodes", nodes=working, cores=math.ceil(cores * working / total))
    if not (asked := case.request.tasks):
        return fewer or count(working, "host"), ""
    share = math.ceil(asked * working / total)
    started = len(case.ranks.ids) - sum(node.rank_count for node in idle)
    tasks = started if started > 1 else 1 if _is_serial(case) else share
    return f"{fewer} --ntasks={tasks}", wording.keeping_memory(case) * (tasks < share)


@rule("idle-node", hides=["low-cpu-efficiency", "load-imbalance", "serial-job", "gpu-imbalance"])
def idle_node(case: Case, *, idle_node_cores: float = 0.05) -> Finding | None:
    busiest = max(node.used_cores for node in case.nodes)
    if case.gpu_nodes - case.unseen_gpu_nodes:
        busiest = max(busiest, 1.0)
    most = min(idle_node_cores, busiest / 5)
    idle = [
        node
        for node in case.nodes
        if node.ceiling and node.ceiling.mean < most
        # A node without a process of the job can't have used a GPU that we failed to read.
        if node.name not in case.gpu_nodes or not node.digest.fact("processes_seen")
    ]
    if not idle or len(idle) == len(case.nodes) or busiest < 2 * idle_node_cores:
        return None
    names, total = [node.name for node in idle], len(case.job.node_names)
    working = total - len(idle)
    message = f"{wording.hosts(names)} {'was' if len(idle) == 1 else 'were'} idle: "
    ranks = len(case.ranks.ids)
    if ranks > 1 and not any(node.rank_count for node in idle):
        message += f"{ranks} ranks fill only {working} of {total} nodes."
    else:
        message += f"all work was on {working} of {total} nodes."
    fewer, keep = _fewer_nodes(case, idle)
    spread = f"start work on every node with {wording.launcher(case)}"
    if any(node.rank_count for node in idle):
        spread = "give the ranks there some work"
    advice = f"Use {fewer}, or {spread}.{keep}"
    return Finding("critical" if 2 * working <= total else "warning", message, advice, "cpu.job")


def _lost_share(amounts: Array) -> float:
    """Of the time, if all wait for the busiest."""
    most = float(np.max(amounts))
    return 1 - float(np.mean(amounts)) / most if most > 0 else 0.0


@rule("load-imbalance", hides=["low-cpu-efficiency"])
def load_imbalance(case: Case, *, imbalance_share: float = 0.3) -> Finding | None:
    if case.gpu_nodes or not case.all_bounded:
        return None
    ranks = case.ranks
    most_s = sum(node.ceiling.mean * node.recorded_s for node in case.nodes if node.ceiling)
    # Unequal CPU time alone may only mean that others competed for some of the CPUs.
    if (
        len(ranks.ids) > 1
        and ranks.cpu_s.sum() >= _IN_THE_TABLE * most_s
        and ranks.runnable_s.max() >= 0.5 * case.job.elapsed_s
        and min(_lost_share(ranks.cpu_s), _lost_share(ranks.runnable_s)) > imbalance_share
    ):
        most, least = ranks.cpu_s.argmax(), ranks.cpu_s.argmin()
        message = (
            f"Rank {ranks.ids[most]:.0f} computed for {duration(ranks.cpu_s[most])}, "
            f"rank {ranks.ids[least]:.0f} for {duration(ranks.cpu_s[least])}; "
            f"the mean of {len(ranks.ids)} ranks is {duration(ranks.cpu_s.mean())}."
        )
        advice = "Divide the work more evenly, or run fewer ranks."
        return Finding("warning", message, advice, "cpu.core")

    nodes = [node for node in case.nodes if node.figures["cores"]]
    if len(nodes) < 2:
        return None
    cores = np.array([node.granted_cores or node.figures["cores"] for node in nodes])
    used = np.minimum(1, [node.used_cores for node in nodes] / cores)
    wanted = np.minimum(1, [node.wanted_cores for node in nodes] / cores)
    busiest, idlest = nodes[used.argmax()], nodes[wanted.argmin()]
    lost = min(_lost_share(wanted), 1 - wanted.mean() / max(used.max(), 1e-9))
    if lost <= imbalance_share or busiest.used_cores < 0.5 or not idlest.ceiling:
        return None
    message = (
        f"{busiest.name} kept {count(busiest.used_cores, 'core')} busy, "
        f"{idlest.name} only {number(idlest.ceiling.mean)}."
    )
    advice = "Divide the work more evenly among the nodes."
    counts = {node.rank_count for node in nodes}
    if max(counts) - min(counts) > 1:
        each = math.ceil(len(ranks.ids) / len(nodes))
        is_slurm = case.request.scheduler == "slurm"
        flag = f"--ntasks-per-node={each}" if is_slurm else f"mpirun -ppn {each} (Open MPI: -N)"
        advice = f"Place the ranks evenly: {flag}."
    return Finding("warning", message, advice, "cpu.job")
