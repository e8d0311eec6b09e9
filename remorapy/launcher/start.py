"""Describes a run, takes its directory, and starts its agents."""

import os
import time

from remorapy import linux
from remorapy.collect.catalog import OPT_IN
from remorapy.launcher import describe, directory, links
from remorapy.launcher.fleet import Fleet
from remorapy.messages import say
from remorapy.record import spool
from remorapy.record.run import Run
from remorapy.scheduler.allocation import Allocation
from remorapy.settings import Settings

_AGENT_WAIT_S = 4.5  # with our own start, the job waits 5 s at most
_LOCAL_AGENT_WAIT_S = 1.0


def _wait_s(run: Run, settings: Settings) -> float:
    if run.launch not in ("local", "ranks"):
        return _AGENT_WAIT_S
    # Here our own account has all that the job does, so a forked agent may start beside it. It
    # must come first only if asked to meet the job's first call, or to read another root.
    asked = [getattr(settings, name) for name in (*OPT_IN, "min_free")]
    return _LOCAL_AGENT_WAIT_S * (any(asked) or settings.sysroot != "/" or run.attached is not None)


def start(
    argv: list[str],
    settings: Settings,
    allocation: Allocation,
    began_s: float,
    attached: int | None = None,
) -> tuple[Run, spool.Writer, Fleet]:
    """Returns when the agents have taken their first sample, or have had their time."""
    described = describe.run(argv, settings, allocation, attached)
    run, record = directory.take(described, allocation.nodes)
    if len(allocation.nodes) > 1:  # two descriptors for each ssh
        linux.allow_most_files()
    is_follower = run.launch == "ranks" and os.environ.get("SLURM_LOCALID") != "0"
    fleet = Fleet([] if is_follower else links.routes(run, allocation, settings))
    wait_s = _wait_s(run, settings)
    fleet.wait_for(lambda: fleet.ready, min(wait_s, began_s + _AGENT_WAIT_S - time.monotonic()))
    if settings.verbose:
        waited_s = time.monotonic() - began_s
        say(f"{len(fleet.ready)} of {len(fleet.nodes)} agents up after {waited_s:.3f} s")
    return run, record, fleet
