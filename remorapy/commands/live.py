"""Watch a running job: its nodes, alerts and findings so far."""

import argparse
import os
import re
import shlex
import sys

from remorapy.messages import Problem, say
from remorapy.record import manifest
from remorapy.scheduler.slurm.request import state_and_folder


def _find(wanted: str | None) -> str:
    """A job's output is mostly where it was submitted, which need not be here."""
    try:
        return manifest.find(wanted)
    except Problem:
        if not wanted or not re.fullmatch(r"[\d_]+", wanted):
            raise
        state, folder = state_and_folder(wanted)
        if state == "PENDING":
            raise Problem(f"job {wanted} has not started yet") from None
        if not folder:
            raise
    os.chdir(folder)
    return manifest.find(wanted)


def main(arguments: list[str]) -> int:
    epilog = "In a terminal the view refreshes until you press q. Piped, it is printed once."
    parser = argparse.ArgumentParser("remorapy live", description=__doc__, epilog=epilog)
    parser.add_argument("run", nargs="?", metavar="DIR|JOBID", help="default: the newest here")
    directory = _find(parser.parse_args(arguments).run)

    from remorapy.live.follow import Follower

    follower = Follower(directory)
    if not follower.has_ended():
        if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
            follower.watch()
        elif follower.print_once():
            return 0
    if follower.has_ended():
        if summary := follower.final_summary():
            say("the job has ended")
            print(summary, end="")
        else:
            say(f"the job has ended; for its summary: remorapy report {shlex.quote(directory)}")
    return 0
