"""After the command: stop the agents, gather their digests, and have the report written.

All of that may hang or crash, so a child process does it while the launcher watches the clock.
"""

import contextlib
import os
import select
import shlex
import signal
import time

from remorapy import linux
from remorapy.launcher.fleet import TICK_S, Fleet
from remorapy.launcher.links import end_sessions
from remorapy.messages import cause, say, show
from remorapy.record import spool
from remorapy.record.run import Ending, Run
from remorapy.settings import Settings

_PROGRESS = "\0"
_STOP_S = 5.0
_DISMISS_S = 1.0


def finish(run: Run, ending: Ending, fleet: Fleet, record: spool.Writer) -> None:
    settings = Settings(run.settings)
    if run.launch in ("slurm", "ssh"):  # a forked agent has our account of the command
        fleet.give_up_on_late()
    fleet.send_clock()
    fleet.broadcast("stop", ending._asdict())

    reading, writing = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            linux.signal_on_parent_death(signal.SIGKILL)  # the agents then take over
            os.dup2(writing, 2)
            _work(run, ending, settings, fleet, record)
        finally:
            os._exit(0)
    os.close(writing)
    helpers = fleet.remaining_pids()
    fleet.close()
    finished = _relay_output(reading, settings.finish_timeout)
    if not finished:
        os.kill(pid, signal.SIGKILL)
    end_sessions(helpers, signal.SIGKILL)
    if not finished or os.waitpid(pid, 0)[1]:
        why = "was killed" if finished else f"made no progress for {settings.finish_timeout:g} s"
        _complain(run, f"writing the report {why}")


def _progress() -> None:
    show(_PROGRESS)


def _complain(run: Run, reason: str) -> None:
    say(f"{reason}; to complete it: remorapy report {shlex.quote(run.directory)}", topic="output")


def _relay_output(fd: int, timeout_s: float) -> bool:
    """Whether the child came to an end."""
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    left_s = timeout_s
    while left_s > 0:
        if not poll.poll(min(left_s, TICK_S) * 1000):
            left_s -= TICK_S
        elif data := os.read(fd, 1 << 16):
            show(data.decode(errors="surrogateescape").replace(_PROGRESS, ""))
            left_s = timeout_s
        else:
            return True
    return False


def _work(run: Run, ending: Ending, settings: Settings, fleet: Fleet, record: spool.Writer) -> None:
    try:
        if run.launch != "ranks":  # there, each node has its own
            with contextlib.suppress(OSError):  # the agents record it too
                record.add("ending", ending._asdict())
                record.flush()
        from remorapy.report import build, rescue

        digests, aggregation = _gather(run, settings, fleet)
        if not fleet.terminated:  # else we may be killed next, and the agents must take over
            fleet.broadcast("done")
        try:
            if run.launch == "ranks":
                show(rescue.finish_step(run, failed=ending.exit_code != 0 or bool(fleet.lost)))
            else:
                screen = build.build(run.directory, digests, aggregation, _progress)
                show(rescue.unless_shown(run, screen))
        except OSError as error:
            if error.errno not in build.WRITE_ERRORS or run.launch == "ranks":
                raise
            _complain(run, f"can't write to {run.directory}: {error.strerror}")
            show(build.unsaved_summary(run.directory, digests))
    except Exception as error:  # noqa: BLE001 - the job's status stands, whatever went wrong here
        _complain(run, f"can't write the report: {cause(error)}")
    fleet.dismiss(_DISMISS_S)


def _gather(run: Run, settings: Settings, fleet: Fleet) -> tuple[dict[str, bytes], str | None]:
    """The digests that did not come through the file system, and how they were aggregated."""
    fleet.wait_for(lambda: fleet.stopped, min(_STOP_S, settings.finish_timeout / 2), _progress)
    fleet.lose(fleet.nodes - fleet.stopped, "it does not answer")
    _progress()
    if run.launch == "local":
        return {}, None
    if len(fleet.nodes) > 1 and not fleet.lost and not fleet.terminated:
        from remorapy.launcher.mpi import gather

        began_s = time.monotonic()
        digests, failure = gather(run, settings, sorted(fleet.nodes), _progress)
        if settings.verbose:
            say(f"aggregation over MPI: {failure or 'done'} ({time.monotonic() - began_s:.2f} s)")
        if digests:
            return digests, "mpi"
    fleet.broadcast("reduce")
    fleet.wait_for(lambda: fleet.digests, settings.finish_timeout / 2, _progress)
    return {node: digest for node, digest in fleet.digests.items() if digest}, None
