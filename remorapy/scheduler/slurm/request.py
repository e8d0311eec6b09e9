"""What the job asked for, and what else Slurm's controller says of it."""

import os
import re
import subprocess
import time

from remorapy.collect.files import integer
from remorapy.record.run import Request
from remorapy.scheduler.slurm.steps import step_environment
from remorapy.units import parse_bytes

_BEFORE_JOB_S = 2.0
_QUEUE_S = 20.0


def _ask(argv: list[str], timeout_s: float) -> str:
    """Both of its streams. Empty if the controller is slow."""
    try:
        done = subprocess.run(
            argv,
            env=step_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout_s,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout)


def show_job(job_id: str) -> str:
    """Asked once a run."""
    return _ask(["scontrol", "--details", "show", "job", job_id], _BEFORE_JOB_S)


def state_and_folder(job_id: str) -> tuple[str, str]:
    """Both empty if Slurm doesn't know the job."""
    answer = _ask(["squeue", "--noheader", f"--jobs={job_id}", "--format=%T %Z"], _QUEUE_S)
    found = re.search(r"^([A-Z_]+) (/.*)", answer, re.M)
    return (found[1], found[2]) if found else ("", "")


def _seconds(text: str) -> float | None:
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text)
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def without_free_text(shown: str) -> str:
    """Names, paths and comments run to the end of their line, and may look like any field."""
    return re.sub(r"\s(?:JobName|Command|WorkDir|\w*Comment|Extra|Std\w+|SubmitLine)=.*", "", shown)


def parse_request(shown: str) -> Request:
    """From `scontrol show job`, or what the environment tells where that gave nothing."""
    get = os.environ.get
    shown = without_free_text(shown)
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
    start, end = integer(get("SLURM_JOB_START_TIME")), integer(get("SLURM_JOB_END_TIME"))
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
        tasks=integer(get("SLURM_NTASKS")),
        cpus_per_task=integer(get("SLURM_CPUS_PER_TASK")),
        gpus=int(gpus[1]) if gpus else None,
    )
