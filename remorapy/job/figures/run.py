"""What ran, and how it ended."""

import signal
from typing import Any

from remorapy.job.model import Job
from remorapy.record.spool import FORMAT
from remorapy.reduce.digest import Digest

GUARD_CAUSE = "memory guard"
_NEAR_LIMIT = 0.9
_LIMIT_SLACK_S = 5.0  # Slurm tells the time so far in whole seconds


def _probably_out_of_memory(node: Digest, killed: bool) -> bool:
    """A cgroup at its limit proves nothing by itself: page cache gets it there too."""
    limit = node.fact("memory_limit_bytes") or node.peak("memory.total")
    if not limit:
        return False
    near_limit = node.fact("memory_peak_bytes", 0) > _NEAR_LIMIT * limit
    at_limit = (node.peak("memory.cgroup_peak") or 0) > _NEAR_LIMIT * limit
    may_be_near = node.fact("memory_peak_upper_bytes", 0) > _NEAR_LIMIT * limit
    node_kills = node.total("memory.node_oom_kills")
    if node_kills and node_kills > 0.5:
        return bool(near_limit or (at_limit and may_be_near))
    # An agent that was itself killed could not see the count rise.
    return bool(near_limit and killed and (node_kills is None or node.end is None))


def _cause(job: Job) -> tuple[str | None, list[str]]:
    """Why the job did not end by itself, as far as is known, and on which nodes."""
    ending, request = job.ending, job.request
    certain = {node.name for node in job.nodes if (node.total("memory.oom_kills") or 0) > 0.5}
    if not certain and (fired := job.events("guard")):  # else the kernel was faster
        return GUARD_CAUSE, [event["node"] for event in fired]
    if not certain and ((ending and ending.exit_code == 0) or job.run.attached is not None):
        return None, []
    if nodes := [
        n.name
        for n in job.nodes
        if n.name in certain or _probably_out_of_memory(n, _killed(job, n))
    ]:
        return "out of memory" if certain else "probably out of memory", nodes
    told_s = [
        node.fact("interrupted_s", node.last_s) for node in job.nodes if node.fact("terminated")
    ]
    terminated = ending and (ending.signal or (ending.exit_code or 0) - 128) == signal.SIGTERM
    if request.time_limit_s and (told_s or terminated or not ending):
        used_s = (request.elapsed_before_s or 0) + min(told_s, default=job.elapsed_s)
        if used_s > request.time_limit_s - _LIMIT_SLACK_S:
            return "time limit", []
    if request.scheduler and told_s and (not ending or len(told_s) == len(job.nodes)):
        return "cancelled", []
    return None, []


def _killed(job: Job, node: Digest) -> bool:
    ending = job.ending
    return not ending or ending.signal == signal.SIGKILL or ending.exit_code == 137 or not node.end


def figures(job: Job) -> dict[str, Any]:
    cause, nodes = _cause(job)
    return {
        "format": FORMAT,
        "command": job.run.command,
        "job_id": job.request.job_id,
        "exit_code": job.ending.exit_code if job.ending else None,
        "signal": job.ending.signal if job.ending else None,
        "cause": cause,
        "cause_nodes": nodes,
        "attached": job.run.attached is not None,
        "complete": job.complete,
        "started_epoch_s": job.run.started_epoch_s,
        "elapsed_s": job.elapsed_s,
        "aggregation": job.aggregation,
        "request": job.request._asdict(),
        "environment": job.run.environment,
    }
