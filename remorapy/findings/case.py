"""What a rule is given: the job, its summary, and what several rules derive from them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from remorapy.findings.node import Node
from remorapy.job.model import Job
from remorapy.job.summary import Summary
from remorapy.record.node import Array

_MOST_OF_THE_JOB = 0.8
_START_SLACK_S = 2.0  # Slurm counts whole seconds, and takes one to start the script


class Ranks(NamedTuple):
    """Sums over the processes of each rank, on all nodes."""

    ids: Array
    cpu_s: Array
    runnable_s: Array
    write_bytes: Array


class Case:
    def __init__(self, job: Job, summary: Summary, thresholds: Mapping[str, float]) -> None:
        self.job = job
        self.summary = summary
        self.request = job.request
        self.thresholds = thresholds

    @cached_property
    def all_nodes(self) -> list[Node]:
        return [Node(self.job, node, self.summary["nodes"][node.name]) for node in self.job.nodes]

    @cached_property
    def nodes(self) -> list[Node]:
        """Those with enough samples to judge their utilization."""
        least = self.thresholds["min_samples"]
        return [node for node in self.all_nodes if node.digest.samples >= least]

    @cached_property
    def all_bounded(self) -> bool:
        """Whether no node can have done work that we don't know of."""
        return sum(bool(node.ceiling) for node in self.nodes) == len(self.job.node_names)

    @cached_property
    def ranks(self) -> Ranks:
        tables = [node.processes for node in self.nodes]
        rank = np.concatenate([table.rank for table in tables])
        ranked = rank >= 0
        ids, index = np.unique(rank[ranked], return_inverse=True)
        columns = (np.concatenate([getattr(t, name) for t in tables]) for name in Ranks._fields[1:])
        sums = (np.bincount(index, np.nan_to_num(column[ranked])) for column in columns)
        return Ranks(ids, *(np.asarray(column, float) for column in sums))

    @cached_property
    def gpus(self) -> list[dict[str, Any]]:
        """Those whose utilization is known, on nodes with enough samples."""
        names = {node.name for node in self.nodes}
        gpus = self.summary.get("gpus") or []
        return [gpu for gpu in gpus if gpu["node"] in names and gpu.get("util") is not None]

    @cached_property
    def gpu_nodes(self) -> set[str]:
        """Nodes whose GPUs were at work, or may have been. Idle cores are no fault there."""
        busy = {
            gpu["node"] for gpu in self.gpus if gpu["util"] >= self.thresholds["gpu_idle_share"]
        }
        return busy | self.unseen_gpu_nodes

    @cached_property
    def unseen_gpu_nodes(self) -> set[str]:
        listed = {gpu["node"] for gpu in self.summary.get("gpus") or []}
        suspected = {node.name for node in self.nodes} if self.request.gpus else listed
        return suspected - {gpu["node"] for gpu in self.gpus}

    @cached_property
    def any_shared(self) -> bool:
        return any(node.shared for node in self.all_nodes)

    @property
    def script_ran_before_s(self) -> float:
        return max(0.0, (self.request.elapsed_before_s or 0.0) - _START_SLACK_S)

    @property
    def succeeded(self) -> bool:
        return self.summary["exit_code"] == 0 and not self.summary["cause"]

    @cached_property
    def shows_the_need(self) -> bool:
        """Whether this run shows all that the job needs, so that it is safe to ask for less."""
        job, request, environment = self.job, self.request, self.job.run.environment
        if not (self.succeeded and job.complete) or request.elapsed_before_s is None:
            return False
        node_count = str(len(job.node_names))
        return (
            job.elapsed_s >= _MOST_OF_THE_JOB * (job.elapsed_s + self.script_ran_before_s)
            and not request.array_task
            and not (job.ending and job.ending.company)
            and environment.get("SLURM_JOB_NUM_NODES", node_count) == node_count
            # A requeued job may have resumed from a checkpoint; one told to stop, written one.
            and environment.get("SLURM_RESTART_COUNT", "0") == "0"
            and not any(node.fact("terminated") for node in job.nodes)
        )
