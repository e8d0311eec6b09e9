"""What the allocation has, and whether a combination fits into it."""

import os
import re
from typing import NamedTuple

from remorapy.messages import Problem
from remorapy.scaling.plan import Point
from remorapy.scheduler import discovery
from remorapy.settings import Settings

_SUBMITTERS = ("sbatch", "salloc", "qsub", "bsub")
_SLOT_VARIABLES = ("PBS_NP", "LSB_DJOB_NUMPROC", "NSLOTS")


class Capacity(NamedTuple):
    cpus: list[int]  # of each node
    gpus: int | None

    def exceeded(self, point: Point) -> str | None:
        counts = point.counts
        ranks, threads = counts.get("ranks", 1), counts.get("threads", 1)
        cpus = sorted(self.cpus, reverse=True)[: counts.get("nodes")]
        needs = (
            (counts.get("nodes", 1), len(self.cpus), "nodes"),
            (counts.get("gpus", 0), self.gpus, "GPUs"),
            (ranks * threads, sum(cpus), "CPUs"),
            (threads, cpus[0], "CPUs on one node"),
            (ranks, sum(count // threads for count in cpus), f"sets of {threads} CPUs"),
        )
        for wanted, available, what in needs:
            if available is not None and wanted > available:
                return f"needs {wanted} {what}, has {available}"
        return None


def _slurm_cpus() -> list[int]:
    """Slurm writes 72(x2),36 for three nodes."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return [int(cpus) for cpus, times in runs for _ in range(int(times or 1))]


def _visible_gpus() -> int | None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    if listed:
        return len(listed.split(","))
    return sum(bool(re.fullmatch(r"nvidia\d+", name)) for name in os.listdir("/dev")) or None


def discover(settings: Settings, command: list[str]) -> Capacity:
    found = discovery.discover(settings)
    program = os.path.basename(command[0])
    if found.launch == "ranks":
        raise Problem("scale starts the ranks itself: use remorapy scale ... -- srun ...")
    if program in _SUBMITTERS or (program == "srun" and not found.request.scheduler):
        raise Problem(
            f"{program} would start a new job, and scale would time the queue: "
            "run remorapy scale inside a batch script or salloc"
        )
    nodes = len(found.nodes)
    if found.launch == "slurm" and (cpus := _slurm_cpus()):
        return Capacity(cpus, found.request.gpus)
    # Other nodes are taken to be like this one.
    each, gpus = len(os.sched_getaffinity(0)), _visible_gpus()
    slots = next(filter(str.isdecimal, (os.environ.get(name, "") for name in _SLOT_VARIABLES)), "")
    if found.request.scheduler and slots:
        each = -(-int(slots) // nodes)
    return Capacity([each] * nodes, gpus and gpus * nodes)
