"""Tries a collector, the scheduler or the MPI library, as a job would."""

import contextlib
import math
import os
import shutil
from typing import NamedTuple

from remorapy import hosts
from remorapy.collect import catalog
from remorapy.collect.collector import Host, Unavailable
from remorapy.launcher import describe
from remorapy.launcher import mpi as aggregation
from remorapy.record.metric import Metric
from remorapy.record.run import Request
from remorapy.scheduler import discovery
from remorapy.scheduler.allocation import Allocation
from remorapy.settings import Settings
from remorapy.units import count

_MOST_NAMED = 4
_MPI_S = 7.0


class Verdict(NamedTuple):
    state: str  # ok, partly, off, absent, no or hung
    detail: str = ""
    remedy: str = ""


def _instances(metrics: tuple[Metric, ...], keys: list[tuple[str, str, str]]) -> str:
    """What the first metric that has instances was read for."""
    for metric in metrics:
        if names := [instance for name, _, instance in keys if name == metric.name and instance]:
            if all(name.isdigit() for name in names):
                return count(len(names), metric.per)
            more = len(names) - _MOST_NAMED
            return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
    return ""


def collector(name: str, chosen: Settings) -> Verdict:
    """Opens it and takes one reading, as a job's agent would."""
    if name not in catalog.selected(chosen) and name not in catalog.OPT_IN:
        return Verdict("off", "the settings leave it out")
    # Two nodes, so that the search for switches is tried too.
    run = describe.run([], chosen, Allocation("local", ["this", "another"], Request()))
    warnings: list[str] = []
    host = Host(os.uname().nodename, run, lambda *_: None, lambda _, text: warnings.append(text))
    host.stopping = True
    try:
        opened = catalog.available()[name]()(host)
        with contextlib.closing(opened):
            readings = opened.read()
    except Unavailable as error:
        return Verdict(
            "no" if error.present or error.remedy else "absent", str(error), error.remedy
        )
    keys = [key.partition(":") for key in readings]
    if unknown := {metric for metric, _, _ in keys} - {m.name for m in opened.metrics}:
        return Verdict("no", f"{min(unknown)} is not among its metrics")
    needs_job = any(metric.scope == "job" for metric in opened.metrics)
    if readings and not needs_job and all(map(math.isnan, readings.values())):
        return Verdict("no", "its files hold no usable number")
    found = opened.status or _instances(opened.metrics, keys)
    if shortfall := opened.shortfall:
        return Verdict("partly", f"{found}: {shortfall}", shortfall.remedy)
    if warnings:
        return Verdict("partly", "; ".join(warnings))
    return Verdict("ok", found)


def scheduler(chosen: Settings) -> Verdict:
    found = discovery.discover(chosen)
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


def mpi(chosen: Settings) -> Verdict:
    instead = "the nodes' results are gathered through files"
    if chosen.mpi_launch == "off":
        return Verdict("off", instead)
    try:
        version = aggregation.library(dict(os.environ), _MPI_S)
    except aggregation.Failed as failure:
        reason = str(failure).removeprefix("remorapy: ")
        return Verdict("no", f"{reason}; {instead}", "install an MPI library, or load its module")
    first_line = version.strip("\0 \n").partition("\n")[0].partition(",")[0]
    return Verdict("ok", " ".join(first_line.split()))
