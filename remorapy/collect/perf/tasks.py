"""The job's threads, found sooner than samples find them, and which of them perf has missed."""

import contextlib
import os
import random
import time

from remorapy.collect.files import read_once
from remorapy.collect.processes.job import JobProcesses
from remorapy.collect.processes.membership import Newcomers, Role
from remorapy.collect.processes.process import TICK_NS, read_stat

_YOUNG_S = 2.0  # a process may not yet have the name, cgroup or environment that make it the job's
_BUSY_TICKS = 2
_LEAST_READ, _READ_PER_S = 4, 128  # of the missed threads, in one look

Task = tuple[int, int]  # process and thread


def _ticks(task: Task) -> int:
    """Its own CPU time, and that of its process's reaped children."""
    stat = read_once(f"/proc/{task[0]}/task/{task[1]}/stat") or b""
    return sum(map(int, stat.rpartition(b")")[2].split()[11:15]))


def _is_attachable(pid: int) -> bool:
    """Not a zombie, and not a setuid program, for which perf would refuse all."""
    return os.path.exists(f"/proc/{pid}/exe")


class Tasks:
    def __init__(self, job: JobProcesses) -> None:
        self.all: set[Task] = set()
        self.missed: set[Task] = set()
        self._job = job
        self._newcomers = Newcomers()
        self._parents: dict[int, int] = {}
        self._namespace = os.readlink("/proc/self/ns/mnt")
        self._contained: set[int] = set()
        self._readable: dict[bytes, bool] = {}

    def look(self, inherited: bool) -> None:
        """`inherited`: since the last look, perf has followed what its threads started."""
        if not self._newcomers.poll():
            return
        self._find_processes()
        covered = {pid for pid, thread in self.all - self.missed if pid == thread}
        found: set[Task] = set()
        for pid, parent in list(self._parents.items()):  # parents come first
            try:
                tasks = {(pid, int(thread)) for thread in os.listdir(f"/proc/{pid}/task")}
            except OSError:
                del self._parents[pid]
                continue
            found |= tasks
            if inherited and (pid in covered or ((pid, pid) not in self.all and parent in covered)):
                covered.add(pid)
            else:
                self.missed |= tasks - self.all
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/mnt") != self._namespace:
                    self._contained.add(pid)
        self.all = found
        self.missed &= found

    def _find_processes(self) -> None:
        young_ticks = (time.clock_gettime(time.CLOCK_BOOTTIME) - _YOUNG_S) * 1e9 / TICK_NS
        for pid in self._job.pids() - self._parents.keys():
            if stat := read_stat(pid):
                self._parents[pid] = stat.parent
        for stat in self._newcomers.take(self._parents):
            if self._job.membership.role(stat, self._parents)[0] is Role.JOB:
                self._parents[stat.pid] = stat.parent
            elif stat.started_ticks > young_ticks:
                self._newcomers.look_again(stat.pid)

    def attachable(self) -> set[int]:
        return set(filter(_is_attachable, self._parents))

    def is_work_missed(self, since_s: float) -> bool:
        """Threads that only sleep, as MPI's helpers do, are not worth attaching for."""
        count = max(_LEAST_READ, round(_READ_PER_S * min(1.0, since_s)))
        some = random.sample(list(self.missed), min(len(self.missed), count))
        return any(_ticks(task) >= _BUSY_TICKS and _is_attachable(task[0]) for task in some)

    def busiest(self, pids: set[int], count: int) -> list[int]:
        tasks = sorted((task for task in self.all if task[0] in pids), key=_ticks)
        return [thread for _, thread in tasks[-count:]]

    def is_readable(self, path: bytes) -> bool:
        """In a container, perf would take names from this node's other file of the same path."""
        if not self._contained or not path.startswith(b"/"):
            return True
        if path not in self._readable:
            same = False
            for pid in self._contained & self._parents.keys():
                with contextlib.suppress(OSError):
                    same = os.path.samefile(b"/proc/%d/root%s" % (pid, path), path)
                    break
            self._readable[path] = same
        return self._readable[path]
