"""Which of the node's processes are the job's."""

import enum
import os
import time
from collections.abc import Container

from remorapy.collect.files import integer, read_once
from remorapy.collect.processes.process import (
    TICK_NS,
    Stat,
    host_key,
    read_environment,
    read_stat,
    variable,
)
from remorapy.record.run import MARKER, MONITOR, Run

_JOB_ID_VARIABLES = {"pbs": "PBS_JOBID", "sge": "JOB_ID", "lsf": "LSB_JOBID"}
_SCRIPT_STEPS = (b"batch", b"interactive")
_FULL_SCAN_EVERY = 30  # samples


class Role(enum.Enum):
    JOB = "the command's own"
    MONITOR = "ours"
    NEIGHBOUR = "in the same Slurm job, but not the command's"
    STRAY = "the user's, new, and of no known job: perhaps a rank started by ssh"
    STRANGER = "none of our business"


class Newcomers:
    """Finds the processes that appeared since the last look."""

    def __init__(self) -> None:
        self._loadavg = os.open("/proc/loadavg", os.O_RDONLY)
        self._last_pid = 0
        self._known: set[str] = set()
        self._again: set[str] = set()
        self._looks = 0
        self.allocated = 0  # PIDs given out since the last look, threads included

    def look_again(self, pid: int) -> None:
        self._again.add(str(pid))

    def forget(self) -> None:
        self._known = set()
        self.allocated = self.allocated or 1

    def last_pid(self) -> int:
        """The latest that was given out, or 0 where the kernel doesn't tell."""
        return integer(os.pread(self._loadavg, 256, 0).rpartition(b" ")[2]) or 0

    def poll(self) -> bool:
        """Whether anything may have been forked. If so, `take` must follow."""
        last_pid = self.last_pid()
        previous, self._last_pid = self._last_pid, last_pid
        # A process can have its PID a moment before it shows in /proc, hence one more look.
        recent, self.allocated = self.allocated, last_pid - previous
        if not last_pid or self.allocated < 0:  # not reported, or wrapped round
            self.allocated = 1 << 22
        if self.allocated < 4096:
            self._known.difference_update(map(str, range(previous + 1, last_pid + 1)))
        elif last_pid:
            self._known.clear()
        self._looks += 1
        return bool(self.allocated or recent or self._again or not self._looks % _FULL_SCAN_EVERY)

    def take(self, followed: Container[int]) -> list[Stat]:
        """Parents come before their children."""
        present = set(os.listdir("/proc"))
        new = (present - self._known) | (self._again & present)
        self._known, self._again = present, set()
        pids = (int(name) for name in new if name.isdigit())
        stats = (read_stat(pid) for pid in pids if pid not in followed)
        return sorted(filter(None, stats), key=lambda stat: (stat.started_ticks, stat.pid))


class Membership:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._pid = os.getpid()
        self.launcher = run.launcher_pid if run.launcher_host == host_key() else None
        self.job_pid: int | None = None
        self._since_ticks = 1 << 62
        self.began(0.0)
        self._job_cgroup = self._step = b""
        if run.launch in ("slurm", "ranks"):
            self._job_cgroup, self._step = _slurm_cgroup(self._pid)

    def began(self, seconds_ago: float) -> None:
        """Older processes are not the command's. A late agent learns of an earlier beginning."""
        ticks = int((time.clock_gettime(time.CLOCK_BOOTTIME) - seconds_ago) * 1e9) // TICK_NS
        self._since_ticks = min(ticks, self._since_ticks)

    def role(self, stat: Stat, job: Container[int]) -> tuple[Role, bytes]:
        """Also returns the environment, where it had to be read."""
        if stat.pid in (self._pid, self.launcher) or stat.parent == self._pid:
            return Role.MONITOR, b""
        if stat.parent in job or stat.pid == self._run.attached:
            return Role.JOB, read_environment(stat.pid)
        is_new = stat.started_ticks >= self._since_ticks
        # Should the launcher die before we have seen the command, that has another parent.
        is_command = bool(self.launcher) and stat.pid == self.job_pid
        adopted = is_command or stat.parent == self.launcher
        if self._run.launch == "local" and not adopted:
            return Role.STRANGER, b""

        cgroup, step = _slurm_cgroup(stat.pid) if self._job_cgroup else (b"", b"")
        in_job = bool(cgroup) and cgroup == self._job_cgroup
        if stat.name == b"slurmstepd" or not (is_new or in_job or adopted or self._is_ranks):
            return Role.STRANGER, b""
        environment = read_environment(stat.pid)
        marker = variable(environment, MARKER)
        if adopted and stat.forked and environment == read_environment(stat.parent):
            return (
                Role.STRANGER,
                b"",
            )  # a copy of the launcher: the job before its exec, or a helper
        if adopted and environment == b"\0" and (stat.zombie or stat.name == b"cat"):
            return Role.STRANGER, b""  # on its way out: the launcher knows whose it was
        if marker == self._run.id or is_command:
            return Role.JOB, environment
        if self._run.attached == 0 and in_job and marker != MONITOR:
            return Role.JOB, environment
        if marker == MONITOR:
            return (Role.MONITOR if adopted else Role.NEIGHBOUR if in_job else Role.STRANGER), b""
        if self._is_ranks:
            return self._role_in_step(stat, in_job and step == self._step), environment
        if is_new and not marker and self._is_unmarked_member(adopted, in_job, step, environment):
            return Role.JOB, environment
        if in_job:
            return Role.NEIGHBOUR, b""
        is_users = len(environment) > 1 and not cgroup and not marker and _is_own(stat.pid)
        return (Role.STRAY if is_users and is_new else Role.STRANGER), b""

    @property
    def _is_ranks(self) -> bool:
        return self._run.launch == "ranks"

    def _role_in_step(self, stat: Stat, in_step: bool) -> Role:
        """Under `srun remorapy ./app` the tasks are launchers, and their children the job."""
        parent = read_stat(stat.parent) if in_step else None
        return Role.JOB if parent and parent.name != b"slurmstepd" else Role.STRANGER

    def _is_unmarked_member(
        self, adopted: bool, in_job: bool, step: bytes, environment: bytes
    ) -> bool:
        """`env -i`, `srun --export=NONE` and remote shells all drop the marker."""
        if adopted:  # an orphan of the job; before the job exists, a helper that we are starting
            return self.job_pid is not None
        # One that has the batch script's own variables came from the script, but not through us.
        from_script = b"\0ENVIRONMENT=BATCH\0" in environment
        if self._job_cgroup:
            return in_job and step not in _SCRIPT_STEPS and not from_script
        request = self._run.request
        name = _JOB_ID_VARIABLES.get(request.scheduler or "", "SLURM_JOB_ID")
        job_id = self._run.environment.get(name)
        return bool(job_id) and variable(environment, name) == job_id and not from_script


def _is_own(pid: int) -> bool:
    try:
        return os.stat(f"/proc/{pid}").st_uid == os.getuid()
    except OSError:
        return False


def _slurm_cgroup(pid: int) -> tuple[bytes, bytes]:
    """The path of a process's Slurm job, and the name of its step; empty if it is in none."""
    for line in (read_once(f"/proc/{pid}/cgroup") or b"").splitlines():
        job, found, step = line.split(b":", 2)[-1].partition(b"/step_")
        if found:
            return job, step.partition(b"/")[0]
    return b"", b""
