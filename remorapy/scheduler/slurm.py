"""Slurm: the job's nodes and request, and the srun that puts one process on each node."""

import os
import re
import select
import shutil
import signal
import time

from remorapy.collect.files import read_once
from remorapy.collect.process import read_stat
from remorapy.messages import Problem
from remorapy.record.run import MARKER, MONITOR, Request
from remorapy.scheduler import hosts
from remorapy.scheduler.allocation import Allocation, Group, own_node
from remorapy.units import parse_bytes

_ASK_TIMEOUT_S = 2.0
# Any other SLURM_ or SRUN_ variable shapes the user's steps, and would break ours.
_KEPT = (
    r"SLURM_(CONF|CONF_SERVER|CLUSTER_NAME|JOB_ID|JOBID|JOB_NODELIST|JOB_NUM_NODES"
    r"|JOB_CPUS_PER_NODE|HET_SIZE|STEPMGR|JWT"
    r"|(JOB_ID|JOBID|JOB_NODELIST|NODELIST|JOB_NUM_NODES|NNODES|JOB_CPUS_PER_NODE|STEPMGR)"
    r"_HET_GROUP_\d+)"
)
_STEP_STARTERS = (b"srun", b"mpirun", b"mpiexec", b"orterun", b"prterun")


def step_environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SLURM_", "SRUN_")) or re.fullmatch(_KEPT, name)
    }
    # As a variable, because releases before 24.11 would refuse --oom-kill-step.
    return kept | {MARKER: MONITOR, "SLURM_OOM_KILL_STEP": "0"}


def srun(node_count: int, mpi: str = "none") -> list[str]:
    """One task a node that takes nothing from the user's steps, and whose end ends no other."""
    return [
        "srun",
        f"--nodes={node_count}",
        f"--ntasks={node_count}",
        "--ntasks-per-node=1",
        "--overlap",
        "--mem=0",
        "--cpu-bind=none",
        f"--mpi={mpi}",
        "--export=ALL",
        "--kill-on-bad-exit=0",
        "--wait=0",
        "--no-kill",
        "--quiet",
        "--chdir=/",
        "--job-name=remorapy",
    ]


def _show_job(job_id: str) -> str:
    """Asked once a run. Empty if the controller is slow."""
    reading, writing = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_DUP2, writing, 2)]
    argv = ["scontrol", "--details", "show", "job", job_id]
    try:
        pid = os.posix_spawnp(argv[0], argv, step_environment(), file_actions=actions)
    except OSError:
        pid = 0
    os.close(writing)
    deadline_s, output = time.monotonic() + _ASK_TIMEOUT_S, b""
    poll = select.poll()  # select fails if the job was given over 1,024 descriptors
    poll.register(reading, select.POLLIN)
    while poll.poll(max(0.0, deadline_s - time.monotonic()) * 1000):
        if not (data := os.read(reading, 1 << 16)):
            break
        output += data
    os.close(reading)
    if pid:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return output.decode(errors="replace")


def _seconds(text: str) -> float | None:
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text)
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isdigit() else None


def _without_free_text(shown: str) -> str:
    """Names, paths and comments run to the end of their line, and may look like any field."""
    return re.sub(r"\s(?:JobName|Command|WorkDir|\w*Comment|Extra|Std\w+|SubmitLine)=.*", "", shown)


def parse_request(shown: str) -> Request:
    """From `scontrol show job`, or what the environment tells where that gave nothing."""
    get = os.environ.get
    shown = _without_free_text(shown)
    fields = dict(reversed(re.findall(r"\s([A-Za-z/]+)=(\S*)", shown)))
    per_gpu = re.search(r"gpu[:=](\d+)", fields.get("MemPerTres", ""))
    amounts = {
        "--mem-per-gpu": per_gpu[1] if per_gpu else get("SLURM_MEM_PER_GPU"),
        "--mem-per-cpu": fields.get("MinMemoryCPU") or get("SLURM_MEM_PER_CPU"),
        "--mem": fields.get("MinMemoryNode") or get("SLURM_MEM_PER_NODE"),
    }
    sizes = {
        option: parse_bytes(amount, bare_unit=1 << 20)
        for option, amount in amounts.items()
        if amount and re.fullmatch(r"\d+(\.\d+)?[KMGTP]?", amount)
    }
    option = next((option for option, size in sizes.items() if size), None)

    limit_s, elapsed_s = _seconds(fields.get("TimeLimit", "")), _seconds(fields.get("RunTime", ""))
    start, end = _integer(get("SLURM_JOB_START_TIME")), _integer(get("SLURM_JOB_END_TIME"))
    if not fields and start and end:
        limit_s, elapsed_s = end - start, time.time() - start
    resources = fields.get("AllocTRES") or fields.get("TRES", "")
    gpus = re.search(r"gres/gpu=(\d+)", resources) or re.search(r"JOB_GRES=gpu\S*:(\d+)", shown)
    return Request(
        "slurm",
        get("SLURM_JOB_ID"),
        limit_s,
        elapsed_s,
        option,
        sizes[option] if option else None,
        whole_nodes=fields.get("OverSubscribe") == "NO" or fields.get("Exclusive") == "NODE",
        array_task="SLURM_ARRAY_TASK_ID" in os.environ,
        tasks=_integer(get("SLURM_NTASKS")),
        cpus_per_task=_integer(get("SLURM_CPUS_PER_TASK")),
        gpus=int(gpus[1]) if gpus else None,
    )


def _groups(nodes: list[str], options: list[str], shown: str) -> list[Group]:
    """Where GPUs were asked for by task or by job, a step must name each node's number of them."""
    by_count: dict[int, list[str]] = {}
    shown = _without_free_text(shown)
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


def _in_own_step() -> bool:
    """Whether srun started us as a task. `srun --pty bash` and salloc give a shell instead."""
    step = _integer(os.environ.get("SLURM_STEP_ID"))
    return step is not None and step < 0xFFFFFFF0 and "SLURM_PTY_PORT" not in os.environ


def step_id() -> str:
    """The same in every task of this step, and in no other step."""
    names = ("JOB_ID", "STEP_ID", "RESTART_COUNT", "SRUN_COMM_PORT")
    return ".".join(os.environ.get(f"SLURM_{name}", "0") for name in names)


def tasks_on_this_node() -> int:
    return len(os.environ.get("SLURM_GTIDS", "0").split(","))


def discover(is_mpi_rank: bool) -> Allocation:
    get = os.environ.get
    job_id = os.environ["SLURM_JOB_ID"]
    in_step = _in_own_step()
    # mpirun's helpers are steps too, but its ranks are not their tasks.
    by_mpirun = is_mpi_rank and any(get(n) for n in ("OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"))
    if in_step and not by_mpirun and (_integer(get("SLURM_STEP_NUM_TASKS")) or 1) > 1:
        request = parse_request(_show_job(job_id) if get("SLURM_PROCID") == "0" else "")
        return Allocation("ranks", hosts.expand(os.environ["SLURM_STEP_NODELIST"]), request)
    if in_step or is_mpi_rank or not shutil.which("srun") or not get("SLURM_JOB_NODELIST"):
        return Allocation("local", [own_node()], parse_request(""))

    shown = _show_job(job_id)
    records = [f"JobId={record}" for record in re.split(r"^JobId=", shown, flags=re.M)[1:]]
    own = next((r for r in records if r.startswith(f"JobId={job_id} ")), "")
    groups = []
    for number in range(components := _integer(get("SLURM_HET_SIZE")) or 0):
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
    shown = _show_job(job)
    found = re.match(
        r"JobId=(\d+).*?UserId=\S*\((\d+)\).*?JobState=(\w+).*?\sNodeList=(\S*)",
        _without_free_text(shown),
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


def others_start_steps() -> bool:
    """Whether another command of this job's script is running steps: their ranks are not ours."""
    own_cgroup = read_once("/proc/self/cgroup")
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        stat = read_stat(pid) if read_once(f"/proc/{pid}/cgroup") == own_cgroup else None
        if stat and stat.name.startswith(_STEP_STARTERS) and not stat.zombie:
            parent = read_stat(stat.parent)
            is_ours = os.getpid() in (stat.parent, parent and parent.parent)
            environment = read_once(f"/proc/{pid}/environ") or b""
            same_job = b"\0SLURM_JOB_ID=%s\0" % os.environb[b"SLURM_JOB_ID"] in b"\0" + environment
            if same_job and not is_ours and os.getppid() != pid:
                return True
    return False
