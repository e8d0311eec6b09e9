"""Job steps: the srun that puts one process on each node, the step we are in, and others' steps."""

import os
import re

from remorapy.collect.files import integer, read_once
from remorapy.collect.processes.process import read_stat
from remorapy.record.run import MARKER, MONITOR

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


def in_own_step() -> bool:
    """Whether srun started us as a task. `srun --pty bash` and salloc give a shell instead."""
    step = integer(os.environ.get("SLURM_STEP_ID"))
    return step is not None and step < 0xFFFFFFF0 and "SLURM_PTY_PORT" not in os.environ


def step_id() -> str:
    """The same in every task of this step, and in no other step."""
    names = ("JOB_ID", "STEP_ID", "RESTART_COUNT", "SRUN_COMM_PORT")
    return ".".join(os.environ.get(f"SLURM_{name}", "0") for name in names)


def tasks_on_this_node() -> int:
    return len(os.environ.get("SLURM_GTIDS", "0").split(","))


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
