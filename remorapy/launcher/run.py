"""One monitored run, from the first agent to our exit."""

import os
import signal
import time
from typing import NoReturn

from remorapy.launcher.command import Command
from remorapy.launcher.fleet import Fleet
from remorapy.launcher.inherited import Inherited
from remorapy.launcher.start import start
from remorapy.messages import cause, say
from remorapy.record import spool
from remorapy.record.run import DIRECTORY, MARKER, Run
from remorapy.scheduler.discovery import discover
from remorapy.settings import Settings
from remorapy.shims import injection

_ACCOUNT_EVERY_S = 0.1


def _has_company(run: Run) -> bool:
    if run.launch != "slurm":
        return False
    from remorapy.scheduler.slurm.steps import others_start_steps

    return others_start_steps()


def _supervise(run: Run, command: Command, fleet: Fleet, inherited: Inherited) -> None:
    """Until the command ends: pass signals on, reap, and hear the agents."""
    relay = command.attend()
    # Slurm's TERM goes to a step's tasks alone, and an agent that we forked is not one.
    is_task = run.launch != "slurm" and "SLURM_STEP_ID" in os.environ
    try:
        fleet.clock = lambda: (time.monotonic() - command.started_s, command.pid)
        fleet.send_clock()
        inherited.release()
        account_due_s = None
        while True:
            fleet.pids |= relay.pids
            relay.pids.clear()
            if command.reap(fleet.pids):
                account_due_s = account_due_s or time.monotonic() + _ACCOUNT_EVERY_S
            if command.status is not None:
                return
            if account_due_s and time.monotonic() >= account_due_s:
                account_due_s = None
                fleet.broadcast("reaped", *command.reaped())
            if fleet.listen(account_due_s and _ACCOUNT_EVERY_S, relay.fd):
                received = relay.pass_on()
                if is_task and signal.SIGTERM in received:
                    fleet.broadcast("terminated")
    finally:
        relay.close()


def _conclude(
    run: Run, command: Command, fleet: Fleet, record: spool.Writer, company: bool
) -> None:
    from remorapy.launcher.finish import finish

    ending, reaped = command.ending(company or _has_company(run)), command.reaped()
    if run.launch == "ranks":
        from remorapy.launcher import ranks

        if not (merged := ranks.meet(run, ending, reaped, command.started_s, fleet)):
            return
        ending, reaped = merged
    fleet.broadcast("reaped", *reaped)
    finish(run, ending, fleet, record)


def run(argv: list[str], settings: Settings, inherited: Inherited) -> NoReturn:
    if settings.disable or os.environ.get(MARKER):
        inherited.become(argv, {})
    try:
        injected = injection.variables(settings, argv)
        began_s = time.monotonic()
        run, record, fleet = start(argv, settings, discover(settings), began_s)
        company = _has_company(run)
        command = Command(argv, inherited, injected | {MARKER: run.id, DIRECTORY: run.directory})
    except Exception as error:  # noqa: BLE001 - whatever it is, the job must run
        say(f"{cause(error)}; the job runs unmonitored")
        inherited.become(argv, {})
    try:
        _supervise(run, command, fleet, inherited)
        _conclude(run, command, fleet, record, company)
    except Exception as error:  # noqa: BLE001 - whatever it is, the job's status must be ours
        say(f"monitoring failed: {cause(error)}")
    command.wait()
    command.exit_likewise()
