"""What is recorded about a run before it starts. Reports get mailed, so no secrets."""

import os
import re
import stat
import time

from remorapy.collect.processes.process import host_key
from remorapy.messages import printable
from remorapy.record.run import Run
from remorapy.scheduler.allocation import Allocation
from remorapy.settings import Settings

_MASK = "***"
_MAX_COMMAND_CHARS = 8192
_MAX_VALUE_CHARS = 1024

_LAUNCHER_SETTINGS = ("hosts", "hostfile", "ssh")  # of no use to agents or reports
_KEPT = frozenset(
    """
    SLURM_JOB_ID SLURM_JOB_NAME SLURM_JOB_PARTITION SLURM_JOB_ACCOUNT SLURM_CLUSTER_NAME
    SLURM_JOB_NUM_NODES SLURM_NTASKS SLURM_NTASKS_PER_NODE SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE
    SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU SLURM_GPUS SLURM_GPUS_PER_NODE
    SLURM_GPUS_PER_TASK SLURM_GPUS_ON_NODE SLURM_JOB_GPUS SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID
    SLURM_RESTART_COUNT SLURM_STEP_ID PBS_JOBID PBS_JOBNAME PBS_QUEUE LSB_JOBID LSB_JOBNAME
    NCPUS PBS_NP LSB_DJOB_NUMPROC
    LSB_QUEUE NSLOTS OMP_NUM_THREADS OMP_PLACES OMP_PROC_BIND CUDA_VISIBLE_DEVICES
    CUDA_DEVICE_ORDER ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES LOADEDMODULES TMPDIR
    """.split()  # noqa: SIM905
)

_HINTS = (
    *("token", "pass", "secret", "key", "credential", "auth", "://", "bearer", "sig=", "-u"),
    *("hf_", "ghp_", "github_pat_", "glpat-", "sk-", "akia", "xox"),
)
_NAME = (
    r"(?:token|passw(?:or)?d|passphrase|(?<![a-z])pass|secret|credentials?|(?<![a-z])auth"
    r"|(?:api|access|secret|private|license|account|auth|wandb)[-_]?key|[?&]sig(?:nature)?)"
)
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&;"']+)"""
_PATTERNS = (  # the first group stays
    rf"""(?i)({_NAME}["']?\s?[=:]\s?){_VALUE}""",
    rf"(?i)((?<!\S)--?[\w.-]{{0,40}}?{_NAME}\s+)(?!-){_VALUE}",
    r"(://[^/\s:@]{0,256}:)[^/\s]{1,512}(?=@)",
    r"(://)[\w-]{20,512}(?=@)",
    r"(?i)(\bbearer\s+|authorization:\s*(?:basic|token)\s+)[\w.~+/=-]+",
    r"((?<!\S)(?:--user[= ]|-u )[^\s:]{1,256}:)\S+",
    r"(?<![\w-])(hf_|ghp_|github_pat_|glpat-|sk-|AKIA|xox[bp]-)[\w-]{16,}",
)


def _masked(argument: str, previous: str) -> str:
    # Compiling the patterns takes longer than starting the job, so look for a reason first.
    if not any(hint in f"{previous} {argument}".lower() for hint in _HINTS):
        return argument
    if re.fullmatch(rf"(?i)--?[\w.-]{{0,40}}?{_NAME}", previous) and not argument.startswith("--"):
        return _MASK
    if previous in ("-u", "--user") and (login := re.match(r"[\w.@-]+:(?!\d+$)", argument)):
        return login[0] + _MASK
    if whole := re.match(rf"(?i)[\w.-]{{0,60}}?{_NAME}=", argument):
        is_script = not argument.startswith("-") and previous == "-c"
        if not is_script:
            return whole[0] + _MASK
    for pattern in _PATTERNS:
        argument = re.sub(pattern, rf"\g<1>{_MASK}", argument)
    return argument


def command(argv: list[str]) -> list[str]:
    shown, room = [], _MAX_COMMAND_CHARS
    for previous, argument in zip(["", *argv], argv, strict=False):
        text = _masked(argument, previous).encode("utf-8", "surrogateescape")
        shown.append(text.decode(errors="backslashreplace")[:room])
        room -= len(text) + 1
        if room < 0:
            return [*shown, "..."]
    return shown


def _environment() -> dict[str, str]:
    names = _KEPT | (
        {"JOB_ID"} if "SGE_ROOT" in os.environ or "PE_HOSTFILE" in os.environ else set()
    )
    kept = sorted(names.intersection(os.environ))
    return {name: printable(os.environ[name])[:_MAX_VALUE_CHARS] for name in kept}


def _log_file() -> str | None:
    """Where an agent can leave the summary if we are killed."""
    return os.readlink("/proc/self/fd/2") if stat.S_ISREG(os.fstat(2).st_mode) else None


def run(
    argv: list[str], settings: Settings, allocation: Allocation, attached: int | None = None
) -> Run:
    run_id = os.urandom(8).hex()
    if allocation.launch == "ranks":
        from remorapy.scheduler.slurm.steps import step_id

        run_id = step_id()
    return Run(
        id=run_id,
        command=command(argv),
        directory="",
        started_epoch_s=time.time(),
        launch=allocation.launch,
        node_count=len(allocation.nodes),
        request=allocation.request,
        environment=_environment(),
        settings={k: v for k, v in vars(settings).items() if k not in _LAUNCHER_SETTINGS},
        launcher_host=host_key(),
        launcher_pid=os.getpid(),
        log=_log_file(),
        attached=attached,
    )
