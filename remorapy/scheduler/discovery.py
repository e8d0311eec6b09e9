"""Which scheduler we run under, and which nodes are the job's."""

import os

from remorapy import hosts
from remorapy.messages import say
from remorapy.record.run import Request
from remorapy.scheduler.allocation import Allocation, is_own_node, own_node
from remorapy.settings import Settings

_MPI_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID")


def _other_scheduler() -> tuple[Request, str]:
    """The request, and the variable that tells the job's nodes."""
    get = os.environ.get
    if job_id := get("PBS_JOBID"):
        limit = get("PBS_WALLTIME", "")
        array = bool(get("PBS_ARRAY_INDEX") or get("PBS_ARRAYID"))
        limit_s = int(limit) if limit.isdigit() else None
        return Request("pbs", job_id.partition(".")[0], limit_s, array_task=array), "PBS_NODEFILE"
    if job_id := get("LSB_JOBID"):
        index = get("LSB_JOBINDEX", "0")
        job_id += f"_{index}" * (index != "0")
        names = ("LSB_DJOB_HOSTFILE", "LSB_MCPU_HOSTS", "LSB_HOSTS")
        return Request("lsf", job_id, array_task=index != "0"), next(filter(get, names), "")
    if (job_id := get("JOB_ID")) and (get("SGE_ROOT") or get("PE_HOSTFILE")):
        task = get("SGE_TASK_ID", "")
        job_id += f"_{task}" * task.isdigit()
        return Request("sge", job_id, array_task=task.isdigit()), "PE_HOSTFILE"
    return Request(), ""


def _scheduler_nodes(variable: str) -> list[str]:
    value = os.environ.get(variable)
    try:
        if value and variable.endswith("FILE"):
            return hosts.read_hostfile(value)
        if value:
            return hosts.parse_hosts(" ".join(w for w in value.split() if not w.isdigit()))
    except ValueError as error:
        say(f"ignoring {variable}={value}: {error}; monitoring this node only")
    return []


def discover(settings: Settings) -> Allocation:
    listed = settings.hosts or settings.hostfile
    # As a rank of `mpirun remorapy ./app`, each of us sees to its own processes.
    is_rank = any(name in os.environ for name in _MPI_RANK_VARIABLES)
    if os.environ.get("SLURM_JOB_ID"):
        from remorapy.scheduler.slurm import nodes as slurm

        found = slurm.discover(is_rank)
        if not listed or found.launch == "ranks":
            return found
        request, variable = found.request, ""
    else:
        request, variable = _other_scheduler()
    nodes = [] if is_rank else listed or _scheduler_nodes(variable)
    if not nodes or (len(nodes) == 1 and is_own_node(nodes[0])):
        return Allocation("local", nodes or [own_node()], request)
    return Allocation("ssh", nodes, request)
