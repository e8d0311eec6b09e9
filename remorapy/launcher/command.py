"""The user's command as our child: started, waited for, accounted, and its end repeated."""

import contextlib
import os
import signal
import time
from typing import Any, NoReturn

from remorapy import linux
from remorapy.collect.files import field, read_once
from remorapy.collect.processes.process import parse_io, read_stat
from remorapy.launcher.inherited import CATCHABLE, Inherited
from remorapy.launcher.signals import RELAYED, Relay
from remorapy.record.run import ACCOUNT, Ending


def _children_io() -> list[int]:
    """A process's I/O includes its reaped children's; a thread's doesn't."""
    files = read_once("/proc/thread-self/io"), read_once("/proc/self/io")
    thread, process = (parse_io(text) if text else [0] * 6 for text in files)
    process[0] -= len(files[0] or b"")  # we read that between the two
    return [whole - own for whole, own in zip(process, thread, strict=True)]


class Command:
    def __init__(self, argv: list[str], inherited: Inherited, variables: dict[str, str]) -> None:
        self.status: int | None = None  # as from wait(2)
        self.elapsed_s = 0.0
        self.account = [0] * len(ACCOUNT)  # of the command and its orphans, once reaped
        self.peak_bytes = 0
        self._ended: list[bool] = []  # of the first two: whether it was the command, and childless
        # Linux counts what a process held before exec into its peak, and that is us.
        self.floor_bytes = 1024 * (field(read_once("/proc/self/status") or b"", b"VmHWM:") or 0)

        linux.adopt_orphans()
        signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE)
        self.started_s = time.monotonic()
        self.pid = os.fork()
        if not self.pid:
            try:
                inherited.become(argv, variables)
            finally:
                os._exit(126)

    def attend(self) -> Relay:
        """Begin to take signals for the job."""
        relay = Relay(self.pid)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        stat = read_stat(self.pid)
        self._birth = (stat.started_ticks if stat else 0, self.pid)
        return relay

    def reap(self, own_pids: set[int]) -> bool:
        """Wait for the children that have ended. Whether any was the job's."""
        any_of_job = False
        while self.status is None or any_of_job:
            try:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                break
            if not ended:
                break
            # After `other & exec remorapy ...` we have children that are older than the job.
            stat = read_stat(ended.si_pid)
            older = stat and (stat.started_ticks, stat.pid) < self._birth
            if ended.si_pid != self.pid and (ended.si_pid in own_pids or older):
                own_pids.discard(ended.si_pid)
                os.waitpid(ended.si_pid, 0)
            else:
                is_alone = bool(stat and stat.pid == self.pid and not stat.children_faults)
                self._ended = [*self._ended, is_alone][:2]
                self._reap_and_count(ended.si_pid)
                any_of_job = True
        return any_of_job

    def _reap_and_count(self, pid: int) -> None:
        ended_s = time.monotonic()
        io_before = _children_io()
        _, status, usage = os.wait4(pid, 0)
        io = [
            max(0, after - before) for after, before in zip(_children_io(), io_before, strict=True)
        ]
        cpu_ns = round((usage.ru_utime + usage.ru_stime) * 1e9)
        own = [cpu_ns, usage.ru_minflt + usage.ru_majflt, *io]
        self.account = [a + b for a, b in zip(self.account, own, strict=True)]
        self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * 1024)
        if pid == self.pid:
            self.status, self.elapsed_s = status, ended_s - self.started_s

    def reaped(self) -> list[Any]:
        """The fields of an agent's `Reaped`."""
        return [self.account, self.peak_bytes, self.floor_bytes, self._ended == [True]]

    def ending(self, company: bool) -> Ending:
        assert self.status is not None
        code = os.waitstatus_to_exitcode(self.status)
        return Ending(self.elapsed_s, code if code >= 0 else None, max(0, -code) or None, company)

    def wait(self) -> None:
        """After a failure of ours. Signals are still passed on, but for the terminal's."""
        awaited = RELAYED | {signal.SIGCHLD}
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        while self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.status = status
            elif (got := signal.sigwaitinfo(awaited)).si_signo in RELAYED and got.si_pid:
                with contextlib.suppress(PermissionError):
                    os.kill(self.pid, got.si_signo)

    def exit_likewise(self) -> NoReturn:
        assert self.status is not None
        if os.WIFSIGNALED(self.status):
            number = os.WTERMSIG(self.status)
            linux.forbid_core_dump()  # ours would overwrite the job's
            if number in CATCHABLE:
                signal.signal(number, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
            os.kill(os.getpid(), number)
            os._exit(128 + number)
        os._exit(os.WEXITSTATUS(self.status))
