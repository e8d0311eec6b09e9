"""Advice in the terms of the job's scheduler."""

import math
from collections.abc import Sequence

from remorapy.findings.case import Case
from remorapy.findings.rule import GIB, MIB
from remorapy.hosts import fold
from remorapy.units import count

_MOST_NAMED = 64
_LONGEST_LIST = 30
_OPTIONS = {
    "slurm": {
        "nodes": "--nodes={nodes}",
        "tasks": "--ntasks={cores}",
        "threads": "--cpus-per-task={cores}",
        "serial": "--ntasks=1 --cpus-per-task=1",
        "time": "--time={hours}:{minutes:02}:00",
        "memory": "--mem={size}",
        "gpus": "--gres=gpu:{gpus}",
        "exclude": "--exclude={names}",
    },
    "pbs": {
        "nodes": "-l select={nodes}",
        "tasks": "ncpus={cores_per_node} in -l select",
        "threads": "ncpus={cores} in -l select",
        "serial": "-l select=1:ncpus=1",
        "time": "-l walltime={hours}:{minutes:02}:00",
        "memory": "mem={size}B in -l select",
        "gpus": "ngpus={gpus} in -l select",
    },
    "sge": {
        "nodes": "{cores} slots in -pe",
        "tasks": "{cores} slots in -pe",
        "threads": "{cores} slots in -pe",
        "serial": "one slot (no -pe)",
        "time": "-l h_rt={hours}:{minutes:02}:00",
        "memory": "-l h_vmem={size_per_slot}",
        "gpus": "-l gpu={gpus}",
    },
    "lsf": {
        "nodes": "-n {cores}",
        "tasks": "-n {cores}",
        "threads": "-n {cores}",
        "serial": "-n 1",
        "time": "-W {hours}:{minutes:02}",
        "memory": "-M {size}B",
        "gpus": "-gpu num={gpus}",
    },
}


def option(case: Case, what: str, **values: object) -> str:
    """Empty where there is no scheduler, or it has no such option."""
    return _OPTIONS.get(case.request.scheduler or "", {}).get(what, "").format(**values)


def launcher(case: Case) -> str:
    return "srun" if case.request.scheduler == "slurm" else "mpirun"


def hosts(names: Sequence[str]) -> str:
    """A few words, however many they are."""
    folded = fold(names) if len(names) <= _MOST_NAMED else ""
    if len(names) == 1 or 0 < len(folded) <= _LONGEST_LIST:
        return folded
    return f"{names[0]} and {count(len(names) - 1, 'other node')}"


def on(case: Case, names: Sequence[str]) -> str:
    """Where it happened, if the job had several nodes."""
    return f" on {hosts(names)}" if len(case.job.node_names) > 1 else ""


def tell_the_site(case: Case, names: Sequence[str]) -> str:
    advice = "This points to the hardware: tell your site's support."
    if len(names) <= _MOST_NAMED and (exclude := option(case, "exclude", names=fold(names))):
        advice += f" Meanwhile use {exclude}." * (len(exclude) <= 2 * _LONGEST_LIST)
    return advice


def _size(size_bytes: float) -> str:
    """Rounded up, by a tenth at most."""
    if size_bytes > 10 * GIB or size_bytes % GIB == 0:
        return f"{math.ceil(size_bytes / GIB)}G"
    step = 1 if size_bytes % MIB == 0 else 100 if size_bytes > GIB else 10
    return f"{math.ceil(size_bytes / MIB / step) * step}M"


def memory_option(case: Case, size_bytes: float) -> str:
    """The option that the user used, with a new value."""
    return f"{case.request.memory_option}={_size(size_bytes)}"


def more_memory(case: Case, limit_bytes: int | None, total_bytes: int | None, factor: float) -> str:
    """`factor` times the limit of a node, or as much as it can give."""
    request = case.request
    if not request.scheduler:
        wider = "Raise the memory limit" if limit_bytes else "Use a machine with more memory"
        return f"{wider}, or hold less data at once."
    if limit_bytes and total_bytes:
        factor = min(factor, 0.9 * total_bytes / limit_bytes)  # the system keeps some
    if not limit_bytes or factor < 1.05:
        return "Spread the data over more nodes, or use nodes with more memory."
    if request.memory_option_bytes:
        return f"Try {memory_option(case, factor * request.memory_option_bytes)}."
    size_bytes = factor * limit_bytes
    slots = case.all_nodes[0].granted_cores or 1
    sizes = {"size": _size(size_bytes), "size_per_slot": _size(size_bytes / slots)}
    return f"Try {option(case, 'memory', **sizes)}."


def keeping_memory(case: Case) -> str:
    """To follow advice to take fewer cores: memory that comes by the core would shrink too."""
    limit_bytes = max(node.figures["memory_limit_bytes"] or 0 for node in case.nodes)
    if case.request.memory_option == "--mem-per-cpu" and limit_bytes:
        return f" Keep the memory with --mem={_size(limit_bytes)} in place of --mem-per-cpu."
    if case.request.scheduler in ("sge", "lsf"):
        return " If memory is asked for by the slot, raise it to match."
    return ""


def time_option(case: Case, seconds: float) -> str:
    step = 5 if seconds <= 3600 else 15 if seconds <= 6 * 3600 else 60
    hours, minutes = divmod(math.ceil(seconds / 60 / step) * step, 60)
    return option(case, "time", hours=hours, minutes=minutes)


def gpu_option(case: Case, gpus: int, per_node: int) -> str:
    environment = case.job.run.environment
    if "SLURM_GPUS_PER_TASK" in environment:
        return f"--ntasks={gpus} --gpus-per-task=1"
    if "SLURM_GPUS" in environment:
        return f"--gpus={gpus}"
    if "SLURM_GPUS_PER_NODE" in environment:
        return f"--gpus-per-node={per_node}"
    return option(case, "gpus", gpus=per_node)


def gpu_request(case: Case) -> str:
    """The option by which the job got its GPUs, without a value."""
    flag = gpu_option(case, 0, 0).rpartition("--")[2].partition("=")[0]
    is_named = case.request.scheduler == "slurm" and case.request.gpus
    return f"--{flag}" if is_named else "the request for GPUs"
