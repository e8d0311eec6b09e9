"""One node as the rules see it: what its record can prove, each part unpacked once."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from remorapy.job.model import Job
from remorapy.record.node import Array
from remorapy.reduce.attribution import EXACT, NODE_WIDE
from remorapy.reduce.digest import Digest

_COVERED = 0.8  # of the run: a shorter record says nothing of the whole
_NEIGHBOUR_CORES = 0.05
_COLUMNS = (
    *("rank", "started_s", "last_seen_s", "cpu_s", "waiting"),
    *("threads", "memory_peak_bytes", "write_bytes"),
)


class Ceiling(NamedTuple):
    """The most CPU that the job can have used, in cores."""

    mean: float
    line: Array
    exact: bool


class Processes(NamedTuple):
    """Columns of the process table. NaN is unknown."""

    rank: Array
    alive_s: Array
    cpu_s: Array
    runnable_s: Array  # the time on a CPU, and in the queue for one
    threads: Array
    memory_peak_bytes: Array
    write_bytes: Array


class Node:
    def __init__(self, job: Job, digest: Digest, figures: dict[str, Any]) -> None:
        self._job = job
        self.digest = digest
        self.name = digest.name
        self.figures = figures  # its entry in the summary's "nodes"
        self.recorded_s: float = max(figures["recorded_s"], 1e-6)
        self.node_wide: bool = figures["basis"]["cpu"] == NODE_WIDE
        # Where the job's processes can't be told from others', nothing shows that it was alone.
        self.shared: bool = figures["shared"] or (self.node_wide and not job.request.whole_nodes)

    @cached_property
    def ceiling(self) -> Ceiling | None:
        """Only an upper bound can show that too little was done."""
        digest = self.digest
        if self.recorded_s - max(0.0, digest.first_s) < _COVERED * self._job.elapsed_s:
            return None
        # Cores that the script's other commands use are not idle.
        alone = (digest.mean("cpu.neighbours") or 0.0) < _NEIGHBOUR_CORES
        # A running or killed command's account has nothing missing if all of it was started here.
        is_local = self._job.run.launch == "local" and not self.node_wide
        exact = self.figures["basis"]["cpu"] == EXACT or (
            is_local and digest.fact("accounts_exact")
        )
        if alone and exact and (own := digest.series("cpu.job")):
            return Ceiling(own.mean, own.line, True)
        if "cpu.cgroup" in digest.metrics:
            names = ["cpu.cgroup"]
        elif not self.figures["shared"] and {"cpu.user", "cpu.system"} <= digest.metrics.keys():
            names = ["cpu.user", "cpu.system"]
        else:
            return None
        parts = [series for name in names if (series := digest.series(name))]
        mean, line = sum(part.mean for part in parts), np.sum([part.line for part in parts], axis=0)
        if monitor := digest.series("cpu.monitor"):
            mean, line = mean - monitor.mean, line - np.nan_to_num(monitor.line)
        return Ceiling(max(0.0, mean), line, False)

    @cached_property
    def used_cores(self) -> float:
        """The least CPU that the job is known to have used."""
        if self.node_wide and self.shared:
            return 0.0
        return float(self.figures["cpu_s"] or 0.0) / self.recorded_s

    @cached_property
    def processes(self) -> Processes:
        table = self.digest.fact("processes", {"columns": (), "rows": ()})
        columns = dict(zip(table["columns"], zip(*table["rows"], strict=True), strict=False))
        rank, started_s, seen_s, cpu_s, waiting, threads, memory, written = np.array(
            [columns.get(name, ()) for name in _COLUMNS], float
        )
        alive_s = seen_s - started_s
        # The share of waiting was read some samples ago, and may overstate the whole life's.
        runnable_s = np.fmin(cpu_s / np.fmax(1 - waiting, 0.001), threads * alive_s)
        runnable_s = np.where(waiting > 0, np.fmax(runnable_s, cpu_s), cpu_s)
        return Processes(
            rank.copy(), alive_s, cpu_s.copy(), runnable_s, threads + 0, memory + 0, written + 0
        )

    @cached_property
    def queued_cores(self) -> float:
        """How many of the job's threads, on average, were ready to run but had no CPU."""
        return float((self.processes.runnable_s - self.processes.cpu_s).sum()) / self.recorded_s

    @cached_property
    def wanted_cores(self) -> float:
        """What the job would have used, had nothing else competed for the CPUs."""
        return (self.ceiling.mean if self.ceiling else self.used_cores) + self.queued_cores

    @cached_property
    def rank_count(self) -> int:
        ranks = self.processes.rank
        return len(set(ranks[ranks >= 0].tolist()))

    @cached_property
    def granted_cores(self) -> float | None:
        """What the scheduler set aside. Unless it confines the job, that is not what we see."""
        job, cores = self._job, self.figures["cores"]
        if not job.request.scheduler or not cores:
            return None
        if job.request.scheduler == "slurm" and job.run.launch != "ssh":
            return float(cores)
        names = {"pbs": ("PBS_NP", "NCPUS"), "sge": ("NSLOTS",), "lsf": ("LSB_DJOB_NUMPROC",)}
        for name in names.get(job.request.scheduler, ()):
            if (slots := job.run.environment.get(name, "")).isdecimal() and int(slots):
                nodes = 1 if name == "NCPUS" else len(job.node_names)
                return float(min(cores, int(slots) / nodes))
        confined = self.figures["cpus"] < self.digest.fact("node_cpus", 0)
        return float(cores) if confined else None

    @cached_property
    def memory_room_bytes(self) -> int | None:
        """What the job's memory may be held against; None if that figure is not the job's."""
        if self.node_wide and self.shared:
            return None
        limit = None if self.node_wide else self.figures["memory_limit_bytes"]
        room: int | None = limit or self.figures["memory_total_bytes"]
        return room
