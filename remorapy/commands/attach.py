"""Monitor a process or a Slurm job that is already running."""

import argparse
import os
import signal
import time
from collections.abc import Callable

import psutil

from remorapy.launcher.finish import finish
from remorapy.launcher.start import start
from remorapy.messages import Problem, say
from remorapy.record.run import Ending, Request
from remorapy.record.schedule import next_due_s
from remorapy.scheduler.allocation import Allocation, own_node
from remorapy.scheduler.slurm.nodes import enter
from remorapy.settings import flags, sources

_POLL_S = 0.1


def _process(pid: int) -> tuple[Allocation, list[str], Callable[[], bool]]:
    try:
        process = psutil.Process(pid)
        if os.getuid() not in (0, process.uids().real):
            raise Problem(f"process {pid} belongs to another user")
        command = process.cmdline() or [process.name()]
        # CPUs and GPUs are those that it was given, not ours.
        os.sched_setaffinity(0, process.cpu_affinity())
        environment = process.environ()
    except psutil.AccessDenied as error:
        raise Problem(f"process {pid} may not be inspected") from error
    except (psutil.NoSuchProcess, ValueError, OverflowError) as error:
        raise Problem(f"there is no process {pid}") from error
    os.environ.update({k: v for k, v in environment.items() if k.endswith("_VISIBLE_DEVICES")})

    def lives() -> bool:
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return Allocation("local", [own_node()], Request()), command, lives


def _last_sample_s(samples: int, period_s: float | None) -> float:
    """Stopping takes a sample, so stop just before the last is due."""
    due_s = 0.0
    for _ in range(samples - 1):
        due_s = next_due_s(due_s, period_s)
    return due_s - min(0.1, 0.2 * (period_s or 1.0))


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "remorapy attach",
        description=__doc__,
        epilog="Options of remorapy itself, such as -p and -o, work too. Ctrl-C ends the watch.",
        allow_abbrev=False,
    )
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--pid", type=int, help="a process of yours, with its descendants")
    target.add_argument("--job", metavar="JOBID", help="a Slurm job of yours, on all its nodes")
    parser.add_argument("--samples", type=int, metavar="N", help="default: until it ends")
    flags.accept(parser)
    own = parser.parse_args(arguments)
    if own.samples is not None and not 2 <= own.samples <= 10**7:
        parser.error("--samples takes 2 to 10000000: a rate needs two")
    given, _ = flags.parse(own.flags)
    if given.get("min_free"):
        parser.error("--min-free ends jobs, and attach never signals one")
    chosen = sources.load(given | {"min_free": 0})

    lives: Callable[[], bool]
    if own.job:
        allocation, script = enter(own.job.strip())
        command, lives = [script], lambda: True  # Slurm ends our step with the job
    else:
        allocation, command, lives = _process(own.pid)
    interrupted: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: interrupted.append(number))
    run, record, fleet = start(command, chosen, allocation, time.monotonic(), own.pid or 0)
    started_s = time.monotonic()
    fleet.clock = lambda: (time.monotonic() - started_s, own.pid or 0)
    fleet.send_clock()
    say(f"recording to {run.directory}; Ctrl-C to stop")

    until_s = started_s + (_last_sample_s(own.samples, chosen.period) if own.samples else 1e9)
    while (left_s := until_s - time.monotonic()) > 0 and lives() and not interrupted:
        fleet.listen(min(_POLL_S, left_s))
        if fleet.terminated or fleet.lost == fleet.nodes:
            break
    finish(run, Ending(time.monotonic() - started_s, None, None), fleet, record)
    return 0 if fleet.ready else 1
