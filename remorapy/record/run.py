"""What the launcher knows about a run: before the job starts, and when it ends."""

from typing import Any, Literal, NamedTuple

MARKER = "REMORA_RUN"  # in the job's environment: the run's id. In our own processes: MONITOR
MONITOR = "monitor"
DIRECTORY = "REMORA_RUN_DIR"  # in the job's environment: the output directory

# What the kernel counts for a process and its reaped children, in the order of every account.
ACCOUNT = ("cpu_ns", "faults", "rchar", "wchar", "syscr", "syscw", "read_bytes", "write_bytes")


class Request(NamedTuple):
    """What the job asked its scheduler for. None is unknown, or no limit."""

    scheduler: str | None = None  # slurm, pbs, sge or lsf
    job_id: str | None = None
    time_limit_s: float | None = None
    elapsed_before_s: float | None = None  # how long the job had run when the command began
    memory_option: str | None = None  # --mem, --mem-per-cpu or --mem-per-gpu
    memory_option_bytes: int | None = None
    whole_nodes: bool = False  # the scheduler gave the job its nodes exclusively
    array_task: bool = False
    tasks: int | None = None
    cpus_per_task: int | None = None
    gpus: int | None = None  # in the whole job


class Run(NamedTuple):
    id: str
    command: list[str]  # with secrets masked
    directory: str
    started_epoch_s: float
    launch: Literal["local", "slurm", "ssh", "ranks"]  # "ranks": `srun remorapy ./app`
    node_count: int
    request: Request
    environment: dict[str, str]  # the few variables that describe the job
    settings: dict[str, Any]
    launcher_host: str  # see `host_key`
    launcher_pid: int
    log: str | None  # the file that is the job's stderr
    attached: int | None = None  # `remorapy attach`: the PID, or 0 for a whole Slurm job

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"request": self.request._asdict()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Run":
        return cls(**fields)._replace(request=Request(**fields["request"]))


class Ending(NamedTuple):
    """How the command ended. Absent from a record whose launcher was killed."""

    elapsed_s: float
    exit_code: int | None
    signal: int | None
    company: bool = False  # another command of the job was starting steps meanwhile


def worst_ending(endings: list[Ending]) -> Ending:
    """Of several ranks: a signal, else the highest exit code; success only if all are known."""
    worst = max(endings, key=lambda e: (e.signal or 0, 0.5 if e.exit_code is None else e.exit_code))
    return worst._replace(elapsed_s=max(ending.elapsed_s for ending in endings))
