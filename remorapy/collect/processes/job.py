"""The job's processes on this node, and the sum of their accounts.

A child's account moves to its parent when it is reaped, and at last to the launcher. So the job's
total is the live processes, plus what the launcher reaped, plus the last reading of those that
somebody else reaped. Parents are read before their children, so nothing is seen in two places.
"""

import os
import resource
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from remorapy.collect.files import read_once
from remorapy.collect.processes.footprint import Footprint
from remorapy.collect.processes.membership import Membership, Newcomers, Role
from remorapy.collect.processes.process import PAGE_BYTES, Process, Stat, cpu_clock, read_stat
from remorapy.record.run import ACCOUNT, Run

_FEW = 16  # so few processes are read in full whenever they ran
_DETAIL_EVERY = 64  # samples
_REFRESH_EVERY = 32  # samples; address space grows without a page fault
_SPARE_DESCRIPTORS = 2048  # for other collectors
_MAX_BYSTANDERS = 256


class Reaped(NamedTuple):
    """The launcher's account of the children that it has waited for."""

    account: list[int]
    peak_bytes: int = 0  # of the largest process, mapped files included
    floor_bytes: int = 0  # a child inherits this much of that figure from the launcher
    one_process: bool = False  # only the command has ended, and it had reaped no child


class JobProcesses:
    def __init__(self, run: Run) -> None:
        self.processes: dict[int, Process] = {}
        self.totals = [0] * len(ACCOUNT)
        self.memory = Footprint()
        self.seen = 0  # how many processes the job has had here
        self.exact = True  # no process ended where neither the job nor the launcher could reap it
        self.bystander_cpu_ns = {Role.MONITOR: 0, Role.NEIGHBOUR: 0, Role.STRAY: 0}
        self.on_exit: list[Callable[[Process], None]] = []
        self.reaped = Reaped([0] * len(ACCOUNT))
        self.membership = Membership(run)

        self._is_ranks = run.launch == "ranks"
        self._is_attached = run.attached is not None
        self._newcomers = Newcomers()
        self._bystanders: dict[int, tuple[Role, int]] = {}
        self._doubted: set[int] = set()
        self._sums = [0] * len(ACCOUNT)
        self._sample = 0
        self._lock = threading.Lock()
        self._fresh_until_s = 0.0
        self._fresh_for_s = 0.4 * (run.settings.get("period") or 1.0)
        self._max_open = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS) // 4

    def expire(self) -> None:
        self._fresh_until_s = 0.0

    def began(self, seconds_ago: float) -> None:
        self.membership.began(seconds_ago)
        if seconds_ago > 0.1:  # a late agent took the job's processes for older ones
            self._newcomers.forget()

    def refresh(self) -> bool:
        """Read the processes, unless another collector just did. False if that one is stuck."""
        if not self._lock.acquire(timeout=0.1):
            return False
        try:
            now = time.monotonic()
            if now >= self._fresh_until_s:
                self._fresh_until_s = now + self._fresh_for_s
                self._sample += 1
                self._refresh()
        finally:
            self._lock.release()
        return True

    def _refresh(self) -> None:
        reaped = self.reaped  # taken first: what it includes is no longer among the living
        forks = self._newcomers.poll()
        gone = self._read_processes(forks)
        self._bury(gone)
        seen_before = self.seen
        if forks:
            doubted, self._doubted = self._doubted, set()
            for stat in self._newcomers.take(self.processes):
                self._consider(stat, first_look=stat.pid not in doubted)
        self._read_bystanders()
        if self._is_attached and self._sample == 1:  # what they did before is not ours to count
            self._sums = [0] * len(ACCOUNT)
            for process in self.processes.values():
                process.earlier = process.cpu_ns, *process.io[4:]

        # Under `srun remorapy`, the launchers' accounts repeat what we saw of their children.
        combine = max if self._is_ranks else int.__add__
        now = map(combine, self._sums, reaped.account)
        self.totals = list(map(max, self.totals, now))
        unseen = max(0, self._newcomers.allocated - (self.seen - seen_before))
        self.memory.update(self.processes, gone, unseen, self.totals[1])
        self.memory.take_reaped(
            reaped.peak_bytes,
            reaped.floor_bytes,
            reaped.one_process and self.seen <= 1 and self.exact,
        )

    def _read_processes(self, forks: bool) -> list[Process]:
        """The hot loop: most processes of most samples need no call into our own code."""
        gone = []
        sample, few = self._sample, len(self.processes) <= _FEW
        paging = few or self.memory.may_have_moved()
        thorough, turn = forks or few, sample % _REFRESH_EVERY
        clock_ns, pread, ran_ns = time.clock_gettime_ns, os.pread, 0
        for p in self.processes.values():
            try:
                cpu_ns = clock_ns(p.clock)
                if sample >= p.next_detail:
                    self._read(p, cpu_ns, True, True, True)
                elif cpu_ns != p.cpu_ns:
                    look = paging or p.pid % _REFRESH_EVERY == turn
                    if (
                        thorough
                        or p.has_children
                        or (look and (cpu_ns >= p.status_due_ns or p.statm_fd < 0))
                        or (look and pread(p.statm_fd, 256, 0) != p.statm_text)
                        or p.io_fd < 0
                        or pread(p.io_fd, 256, 0) != p.io_text
                    ):
                        self._read(p, cpu_ns, thorough, look, few)
                    else:
                        ran_ns += cpu_ns - p.cpu_ns
                        p.cpu_ns = cpu_ns
            except PermissionError:  # it has become a zombie, or setuid
                p.io_fd = -1
            except OSError:
                gone.append(p)
        self._sums[0] += ran_ns
        return gone

    def _read(self, process: Process, cpu_ns: int, forks: bool, paging: bool, fully: bool) -> None:
        sums = self._sums
        if forks or process.has_children:
            before = process.stat
            process.read_stat()
            after = process.stat
            sums[0] += after.children_cpu_ns - before.children_cpu_ns
            sums[1] += after.faults + after.children_faults - before.faults - before.children_faults
        if paging and process.read_memory(cpu_ns, always=fully):
            self.memory.changed = True
        io = process.io
        if process.read_io():
            sums[2:] = [s + a - b for s, a, b in zip(sums[2:], process.io, io, strict=True)]
        sums[0] += cpu_ns - process.cpu_ns
        process.cpu_ns = cpu_ns
        if self._sample >= process.next_detail:
            # Often while it is young, when names and pinning change; then spread over the samples.
            age = self._sample - process.first_sample
            later = _DETAIL_EVERY // 2 + process.pid % _DETAIL_EVERY
            process.next_detail = self._sample + (3 * age + 3 if age < 4 else later)
            process.read_detail()

    def _bury(self, gone: list[Process]) -> None:
        passed_on: dict[int, bool] = {}
        for process in gone:
            parent = self.processes.get(process.stat.parent)
            if parent:
                kept = not parent.stat.ignores_children and passed_on.get(parent.pid, True)
            else:
                kept = process.stat.parent == self.membership.launcher and not self._is_ranks
            passed_on[process.pid] = kept
            if kept:  # its account reappears in its parent's
                self._sums = [s - a for s, a in zip(self._sums, process.account(), strict=True)]
            elif not self._is_ranks:
                self.exact = False
        for process in gone:
            del self.processes[process.pid]
            process.close()
            for listener in self.on_exit:
                listener(process)
        if gone:
            for orphan in [p for p in self.processes.values() if p.stat.parent in passed_on]:
                if stat := read_stat(orphan.pid):
                    orphan.stat = orphan.stat._replace(parent=stat.parent)

    def _consider(self, stat: Stat, first_look: bool) -> None:
        role, environment = self.membership.role(stat, self.processes)
        is_launchers = stat.parent == self.membership.launcher
        if role is Role.JOB:
            self._bystanders.pop(stat.pid, None)
            self._adopt(stat, environment)
        elif first_look and role is not Role.MONITOR and (self._sample > 1 or is_launchers):
            # Between fork and exec it has neither its cgroup nor its environment yet.
            self._doubted.add(stat.pid)
            self._newcomers.look_again(stat.pid)
        if role in self.bystander_cpu_ns and len(self._bystanders) < _MAX_BYSTANDERS:
            so_far = _cpu_ns(stat.pid, role) if self._sample == 1 else 0
            self._bystanders.setdefault(stat.pid, (role, so_far or 0))

    def _adopt(self, stat: Stat, environment: bytes) -> None:
        blank = stat._replace(faults=0, children_faults=0, children_cpu_ns=0)
        process = Process(blank, keep_open=len(self.processes) < self._max_open)
        process.first_sample = process.next_detail = self._sample
        process.read_rank(environment)
        self.processes[stat.pid] = process
        self.seen += 1
        parent = self.processes.get(stat.parent)
        if parent:
            parent.has_children = True
        try:
            self._read(process, time.clock_gettime_ns(process.clock), True, True, True)
        except OSError:
            self._bury([process])
            return
        if process.stat.forked:
            # It can't have got more from its parent than that ever held. A parent that is gone
            # or a launcher's is unknown.
            most = parent.peak_bytes if parent else process.anon_bytes
            process.inherited_bytes = min(process.anon_bytes, most)

    def _read_bystanders(self) -> None:
        for pid, (role, before_ns) in list(self._bystanders.items()):
            now_ns = _cpu_ns(pid, role)
            if now_ns is None:
                del self._bystanders[pid]
            elif now_ns > before_ns:
                self.bystander_cpu_ns[role] += now_ns - before_ns
                self._bystanders[pid] = (role, now_ns)

    def monitor_bytes(self) -> int:
        """The anonymous memory of our own processes, of which a profiler's may be large."""
        pids = [pid for pid, (role, _) in list(self._bystanders.items()) if role is Role.MONITOR]
        sizes = ((read_once(f"/proc/{pid}/statm") or b"0 0 0").split() for pid in pids)
        return PAGE_BYTES * sum(int(pages[1]) - int(pages[2]) for pages in sizes)

    def ended(self) -> bool:
        """Whether the command, and every process that was seen, is gone. Safe from any thread."""
        command = self.membership.launcher and not self.seen and self.membership.job_pid
        stats = map(read_stat, [command] if command else list(self.processes))
        return not any(stat and not stat.zombie for stat in stats)

    def pids(self) -> set[int]:
        """Safe from any thread."""
        return set(list(self.processes))  # noqa: C414 - list() is atomic


def _cpu_ns(pid: int, role: Role) -> int | None:
    try:
        own_ns = time.clock_gettime_ns(cpu_clock(pid))
    except OSError:
        return None
    # A neighbour may be a shell that starts many short commands. The launcher's are the job.
    stat = read_stat(pid) if role is not Role.MONITOR else None
    return own_ns + (stat.children_cpu_ns if stat else 0)
