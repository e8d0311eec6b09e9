"""`srun remorapy ./app`: every rank has a launcher, and the first on each node speaks for them."""

import os
import time
from typing import Any

import psutil

from remorapy.launcher.fleet import Fleet
from remorapy.record import layout, spool
from remorapy.record.run import Ending, Run, worst_ending
from remorapy.scheduler.allocation import own_node
from remorapy.scheduler.slurm.steps import tasks_on_this_node

_AFTER_FAILURE_S = 2.0  # Slurm ends the other ranks only when it hears that ours has failed
_POLL_S = 0.05


def _siblings_live() -> bool:
    """Whether slurmstepd has tasks other than the one that we belong to."""
    own = psutil.Process()
    for parent in own.parents():
        if parent.name().startswith("slurmstepd"):
            return any(task != own for task in parent.children())
        own = parent
    return False


def _reports(path: str) -> list[Any]:
    try:
        with open(path) as file:
            return [spool.unpack(bytes.fromhex(line)) for line in file if line.endswith("\n")]
    except FileNotFoundError:
        return []


def meet(
    run: Run, ending: Ending, reaped: list[Any], started_s: float, fleet: Fleet
) -> tuple[Ending, list[Any]] | None:
    """The node's ending and account, in the launcher that has the agent; None in the others."""
    path = layout.node_file(run.directory, own_node(), "ranks")
    if not fleet.nodes:
        with open(path, "a") as file:  # appends from one node are atomic, even on NFS
            file.write(spool.pack([ending._replace(elapsed_s=0.0), reaped]).hex() + "\n")
        return None

    failed_s = time.monotonic() if ending.exit_code != 0 else None
    others = tasks_on_this_node() - 1
    polls = 0
    while len(reports := _reports(path)) < others:
        polls += 1
        if failed_s and time.monotonic() - failed_s > _AFTER_FAILURE_S:
            break
        if not polls % 20 and not _siblings_live():
            break
        fleet.listen(_POLL_S)
        ending = ending._replace(elapsed_s=time.monotonic() - started_s)
    if reports:
        os.unlink(path)
    endings = [ending, *(Ending(*report[0]) for report in reports)]
    if len(reports) < others:
        endings.append(Ending(0.0, None, None))
    accounts, peaks, floors, _ = zip(reaped, *(report[1] for report in reports), strict=True)
    return worst_ending(endings), [
        list(map(sum, zip(*accounts, strict=True))),
        max(peaks),
        max(floors),
    ]
