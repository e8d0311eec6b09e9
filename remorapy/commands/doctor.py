"""Tell what can be collected here, and why not the rest."""

import argparse
import contextlib
import functools
import math
import os
import select
import signal
import sys
import textwrap
import time
from collections.abc import Callable
from typing import NamedTuple

from remorapy import __version__, settings
from remorapy.messages import Problem, cause, printable
from remorapy.record import spool
from remorapy.record.metric import Metric
from remorapy.settings import Settings

_PATIENCE_S = 8.0
_WIDTH = 80
_MOST_NAMED = 4


class Verdict(NamedTuple):
    state: str  # ok, partly, off, absent, no or hung
    detail: str = ""
    remedy: str = ""


Check = Callable[[], Verdict]


def _instances(metrics: tuple[Metric, ...], keys: list[tuple[str, str, str]]) -> str:
    """What the first metric that has instances was read for."""
    for metric in metrics:
        if names := [instance for name, _, instance in keys if name == metric.name and instance]:
            if all(name.isdigit() for name in names):
                return f"{len(names)} {metric.per}{'s' * (len(names) > 1)}"
            more = len(names) - _MOST_NAMED
            return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
    return ""


def _collector(name: str, chosen: Settings) -> Verdict:
    """Opens it and takes one reading, as a job's agent would."""
    from remorapy.collect import catalog
    from remorapy.collect.collector import Host, Unavailable
    from remorapy.collect.process import host_key
    from remorapy.record.run import Request, Run

    if name not in catalog.selected(chosen) and name not in catalog.OPT_IN:
        return Verdict("off", "the settings leave it out")
    # Two nodes, so that the search for switches is tried too.
    run = Run(
        os.urandom(8).hex(),
        [],
        "",
        time.time(),
        "local",
        2,
        Request(),
        {},
        vars(chosen),
        host_key(),
        os.getpid(),
        None,
    )
    warnings: list[str] = []
    host = Host(os.uname().nodename, run, lambda *_: None, lambda _, text: warnings.append(text))
    host.stopping = True
    try:
        collector = catalog.available()[name]()(host)
        with contextlib.closing(collector):
            readings = collector.read()
    except Unavailable as error:
        return Verdict(
            "no" if error.present or error.remedy else "absent", str(error), error.remedy
        )
    keys = [key.partition(":") for key in readings]
    if unknown := {metric for metric, _, _ in keys} - {m.name for m in collector.metrics}:
        return Verdict("no", f"{min(unknown)} is not among its metrics")
    needs_job = any(metric.scope == "job" for metric in collector.metrics)
    if readings and not needs_job and all(map(math.isnan, readings.values())):
        return Verdict("no", "its files hold no usable number")
    found = collector.status or _instances(collector.metrics, keys)
    if shortfall := collector.shortfall:
        return Verdict("partly", f"{found}: {shortfall}", shortfall.remedy)
    if warnings:
        return Verdict("partly", "; ".join(warnings))
    return Verdict("ok", found)


def _scheduler(chosen: Settings) -> Verdict:
    import shutil

    from remorapy.scheduler import allocation, hosts

    found = allocation.discover(chosen)
    nodes, request = hosts.fold(found.nodes), found.request
    job = f"{request.scheduler} job {request.job_id}" if request.scheduler else "no job"
    starter = {"slurm": "srun", "ssh": chosen.ssh.split()[0]}.get(found.launch)
    if starter and not shutil.which(starter):
        detail = f"{job} on {nodes}, but {starter} is not on the PATH"
        return Verdict("no", detail, f"put {starter} on the PATH of jobs")
    if request.scheduler or starter:
        return Verdict("ok", f"{job} on {nodes}" + f", reached with {starter}" * bool(starter))
    submitters = {"sbatch": "Slurm", "qsub": "PBS or Grid Engine", "bsub": "LSF"}
    for program, name in submitters.items():
        if shutil.which(program):
            return Verdict(
                "ok", f"{name}, but this is no job; compute nodes may differ from this one"
            )
    return Verdict("absent", "no scheduler; this node is monitored, or those of --hosts")


def _mpi(chosen: Settings) -> Verdict:
    import subprocess

    from remorapy.agent import channel
    from remorapy.installation import own_command

    instead = "the nodes' results are gathered through files"
    if chosen.mpi_launch.lower() in ("off", "0", "no", "false"):
        return Verdict("off", instead)
    probe = subprocess.run(
        own_command("_gather"), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    heard = [message for _, message in channel.Decoder().feed(probe.stdout)]
    for kind, text in heard:
        if kind == "finished":
            first_line = text.strip("\0 \n").partition("\n")[0].partition(",")[0]
            return Verdict("ok", " ".join(first_line.split()))
    reason = heard[-1][1].removeprefix("remorapy: ") if heard else "the library crashes"
    return Verdict("no", f"{reason}; {instead}", "install an MPI library, or load its module")


def _in_child(check: Check, pipe: int) -> None:
    os.setsid()  # so that what it starts ends with it
    nowhere = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(nowhere, fd)  # one that can't be killed must not hold `doctor | less` open
    signal.alarm(round(3 * _PATIENCE_S))
    try:
        verdict = check()
    except (Exception, SystemExit) as error:  # noqa: BLE001 - another package's code, or a driver
        verdict = Verdict("no", f"failed: {cause(error)}")
    os.write(pipe, spool.pack([text[:1000] for text in verdict]))


def _run_all(checks: dict[str, Check]) -> dict[str, Verdict]:
    """Each in a process of its own, since a driver may crash or hang."""
    running = {}
    for name, check in checks.items():
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                _in_child(check, writing)
            finally:
                os._exit(0)
        os.close(writing)
        running[reading] = name, pid
    verdicts = dict.fromkeys(checks, Verdict("hung", f"no answer within {_PATIENCE_S:g} s"))
    deadline_s = time.monotonic() + _PATIENCE_S
    while running and (left_s := deadline_s - time.monotonic()) > 0:
        ready = select.select(list(running), [], [], left_s)[0]
        for pipe in ready:
            data = os.read(pipe, 1 << 16)
            verdict = Verdict(*spool.unpack(data)) if data else Verdict("no", "it crashed")
            verdicts[running.pop(pipe)[0]] = verdict
    for _, pid in running.values():
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    return verdicts


def _print(name: str, verdict: Verdict) -> None:
    head = f"  {printable(name):12} {verdict.state:7}"
    lines = [(head, verdict.detail)]
    lines += [(" " * len(head), f"An administrator could {verdict.remedy}.")] * bool(verdict.remedy)
    for first, text in lines:
        wrapper = textwrap.TextWrapper(
            _WIDTH, first, " " * len(head), break_long_words=False, break_on_hyphens=False
        )
        print(wrapper.fill(printable(text)) or first.rstrip())


def _print_config(chosen: Settings) -> None:
    print("\nConfig files (a later one wins)")
    for path in settings.config_paths():
        state = "absent" if not os.path.exists(path) else "found"
        print(f"  {state:7}{printable(path)}")
    changed = {n: v for n, v in vars(chosen).items() if v != settings.DECLARED[n].default}
    if changed:
        print("\nSettings that differ from the defaults")
    for name, value in changed.items():
        print(printable(f"  {name} = {value}"))


def main(arguments: list[str]) -> int:
    sysroot = settings.DECLARED["sysroot"]
    parser = argparse.ArgumentParser("remorapy doctor", description=__doc__)
    parser.add_argument("--sysroot", metavar="DIR", help=sysroot.help)
    folder = parser.parse_args(arguments).sysroot
    try:
        chosen = settings.load({} if folder is None else {"sysroot": sysroot.parse(folder)})
    except ValueError as error:
        raise Problem(f"--sysroot {folder}: {error}") from error

    from remorapy.collect import catalog, collector  # noqa: F401 - imported once for all children

    collectors = {name: functools.partial(_collector, name, chosen) for name in catalog.available()}
    others = {
        "Scheduler": functools.partial(_scheduler, chosen),
        "MPI": functools.partial(_mpi, chosen),
    }
    verdicts = _run_all({**collectors, **others})
    print(f"remorapy {__version__} on {os.uname().nodename}, Python {sys.version.split()[0]}")
    for title, names in (("Collectors", collectors), ("Reaching other nodes", others)):
        print(f"\n{title}")
        for name in names:
            _print(name, verdicts[name])
    _print_config(chosen)
    return 0
