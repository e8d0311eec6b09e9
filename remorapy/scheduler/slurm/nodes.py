"""The nodes of a Slurm job, in the groups that one srun can reach."""

import os
import re
import shutil

from remorapy import hosts
from remorapy.collect.files import integer
from remorapy.messages import Problem
from remorapy.scheduler.allocation import Allocation, Group, own_node
from remorapy.scheduler.slurm.request import parse_request, show_job, without_free_text
from remorapy.scheduler.slurm.steps import in_own_step


def _groups(nodes: list[str], options: list[str], shown: str) -> list[Group]:
    """Where GPUs were asked for by task or by job, a step must name each node's number of them."""
    by_count: dict[int, list[str]] = {}
    shown = without_free_text(shown)
    if re.search(r"\sTresPer(Task|Job|Socket)=\S*gpu", shown):
        for names, gres in re.findall(r"\sNodes=(\S+) CPU_IDs=\S+ Mem=\S+ GRES=(\S*)", shown):
            count = sum(map(int, re.findall(r"gpu[^,(]*:(\d+)\(", gres)))
            by_count.setdefault(count, []).extend(hosts.expand(names))
    if sorted(name for names in by_count.values() for name in names) != sorted(nodes):
        return [Group(nodes, options, [])]
    return [
        Group(
            names,
            options + [f"--nodelist={hosts.fold(names)}"] * (len(by_count) > 1),
            [f"--gpus-per-node={count}", f"--gpus={count * len(names)}"] if count else [],
        )
        for count, names in by_count.items()
    ]


def discover(is_mpi_rank: bool) -> Allocation:
    get = os.environ.get
    job_id = os.environ["SLURM_JOB_ID"]
    in_step = in_own_step()
    # mpirun's helpers are steps too, but its ranks are not their tasks.
    by_mpirun = is_mpi_rank and any(get(n) for n in ("OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"))
    if in_step and not by_mpirun and (integer(get("SLURM_STEP_NUM_TASKS")) or 1) > 1:
        request = parse_request(show_job(job_id) if get("SLURM_PROCID") == "0" else "")
        return Allocation("ranks", hosts.expand(os.environ["SLURM_STEP_NODELIST"]), request)
    if in_step or is_mpi_rank or not shutil.which("srun") or not get("SLURM_JOB_NODELIST"):
        return Allocation("local", [own_node()], parse_request(""))

    shown = show_job(job_id)
    records = [f"JobId={record}" for record in re.split(r"^JobId=", shown, flags=re.M)[1:]]
    own = next((r for r in records if r.startswith(f"JobId={job_id} ")), "")
    groups = []
    for number in range(components := integer(get("SLURM_HET_SIZE")) or 0):
        nodes = hosts.expand(os.environ[f"SLURM_JOB_NODELIST_HET_GROUP_{number}"])
        record = records[number] if len(records) == components else ""
        groups += _groups(nodes, [f"--het-group={number}"], record)
    groups = groups or _groups(hosts.expand(os.environ["SLURM_JOB_NODELIST"]), [], own)
    names: list[str] = []
    for group in groups:
        names += node_names(group, set(names)).values()
    return Allocation("slurm", names, parse_request(own), tuple(groups))


def enter(job: str) -> tuple[Allocation, str]:
    """Take on the environment of a running job. Returns also its script."""
    for name in [n for n in os.environ if re.match(r"SLURM(?!_CONF|_CLUSTER_NAME|_JWT)|SRUN_", n)]:
        del os.environ[name]
    if not re.fullmatch(r"\d+([_+]\d+)?", job):
        raise Problem(f"{job} is not a Slurm job id")
    shown = show_job(job)
    found = re.match(
        r"JobId=(\d+).*?UserId=\S*\((\d+)\).*?JobState=(\w+).*?\sNodeList=(\S*)",
        without_free_text(shown),
        re.S,
    )
    if not found:
        raise Problem(
            f"job {job}: {shown.strip()[:200] or 'scontrol is missing or does not answer'}"
        )
    job_id, owner, state, nodes = found.groups()
    if int(owner) != os.getuid():
        raise Problem(f"job {job} belongs to another user")
    if state != "RUNNING":
        raise Problem(f"job {job} is {state.lower()}, not running")
    os.environ.update(SLURM_JOB_ID=job_id, SLURM_JOB_NODELIST=nodes)
    script = re.search(r"^\s*Command=(/.*)", shown, re.M)
    return discover(is_mpi_rank=False), script[1] if script else f"job {job}"


def node_names(group: Group, taken: set[str]) -> dict[str, str]:
    """Two parts of a heterogeneous job may share a node. Each has its own agent and name there."""
    part = group.options[0].rpartition("=")[2] if group.options else ""
    return {node: f"{node}+{part}" if node in taken else node for node in group.nodes}
