"""One monitored run, from the first agent to our exit."""

import os
import resource
import time
from typing import NoReturn

from remorapy.collect.process import host_key
from remorapy.launcher import describe, directory, links
from remorapy.launcher.command import Command
from remorapy.launcher.fleet import Fleet
from remorapy.launcher.inherited import Inherited
from remorapy.messages import cause, say
from remorapy.record import spool
from remorapy.record.run import DIRECTORY, MARKER, Ending, Run
from remorapy.scheduler.allocation import Allocation, discover
from remorapy.settings import Settings

_AGENT_WAIT_S = 4.5  # with our own start, the job waits 5 s at most
_LOCAL_AGENT_WAIT_S = 1.0
_ACCOUNT_EVERY_S = 0.1


def _describe(argv: list[str], settings: Settings, allocation: Allocation) -> Run:
    run_id = os.urandom(8).hex()
    if allocation.launch == "ranks":
        from remorapy.scheduler.slurm import step_id

        run_id = step_id()
    run = Run(
        id=run_id,
        command=describe.command(argv),
        directory="",
        started_epoch_s=time.time(),
        launch=allocation.launch,
        node_count=len(allocation.nodes),
        request=allocation.request,
        environment=describe.environment(),
        settings={k: v for k, v in vars(settings).items() if k not in ("hosts", "hostfile", "ssh")},
        launcher_host=host_key(),
        launcher_pid=os.getpid(),
        log=describe.log_file(),
    )
    return run._replace(directory=settings.output or directory.default_name(run))


def _has_company(run: Run) -> bool:
    if run.launch != "slurm":
        return False
    from remorapy.scheduler.slurm import others_start_steps

    return others_start_steps()


def _prepare(argv: list[str], settings: Settings) -> tuple[Run, spool.Writer, Fleet]:
    began_s = time.monotonic()
    allocation = discover(settings)
    run, record = directory.take(_describe(argv, settings, allocation), allocation.nodes)
    if len(allocation.nodes) > 1:  # two descriptors for each ssh
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    is_follower = run.launch == "ranks" and os.environ.get("SLURM_LOCALID") != "0"
    fleet = Fleet([] if is_follower else links.routes(run, allocation, settings))
    wait_s = _LOCAL_AGENT_WAIT_S if run.launch in ("local", "ranks") else _AGENT_WAIT_S
    fleet.wait_for(lambda: fleet.ready, min(wait_s, _AGENT_WAIT_S - (time.monotonic() - began_s)))
    if settings.verbose:
        waited_s = time.monotonic() - began_s
        say(f"{len(fleet.ready)} of {len(fleet.nodes)} agents up after {waited_s:.3f} s")
    return run, record, fleet


def _supervise(command: Command, fleet: Fleet, inherited: Inherited) -> None:
    """Until the command ends: pass signals on, reap, and hear the agents."""
    relay = command.attend()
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
                fleet.broadcast("reaped", command.account, command.peak_bytes, command.floor_bytes)
            if fleet.listen(account_due_s and _ACCOUNT_EVERY_S, relay.fd):
                relay.pass_on()
    finally:
        relay.close()


def run(argv: list[str], settings: Settings, inherited: Inherited) -> NoReturn:
    if settings.disable or os.environ.get(MARKER):
        inherited.become(argv, {})
    try:
        run, record, fleet = _prepare(argv, settings)
        company = _has_company(run)
        command = Command(argv, inherited, {MARKER: run.id, DIRECTORY: run.directory})
    except Exception as error:  # noqa: BLE001 - whatever it is, the job must run
        say(f"{cause(error)}; the job runs unmonitored")
        inherited.become(argv, {})
    try:
        _supervise(command, fleet, inherited)
        assert command.status is not None
        code = os.waitstatus_to_exitcode(command.status)
        ending = Ending(
            command.elapsed_s,
            code if code >= 0 else None,
            -code if code < 0 else None,
            company or _has_company(run),
        )
        from remorapy.launcher.finish import finish

        finish(run, ending, command, fleet, record)
    except Exception as error:  # noqa: BLE001 - whatever it is, the job's status must be ours
        say(f"monitoring failed: {cause(error)}")
    command.wait()
    command.exit_likewise()
