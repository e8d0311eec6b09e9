"""Passes on the signals that were sent to us alone, and none that the job got as well.

The job stays in our process group, so the terminal and `kill -PGID` reach it directly. To tell
those from a signal to our PID, two idle `cat` processes block every signal, and what is pending in
them shows how far a signal went: one is in our group, the other only in our cgroup.
"""

import contextlib
import os
import signal
import time

from remorapy.collect.files import read_once
from remorapy.launcher.inherited import CATCHABLE
from remorapy.record.run import MARKER, MONITOR

# Stop signals keep their default, so Ctrl-Z stops us with the job and the shell sees it.
_LEFT_ALONE = ("CHLD", "TSTP", "TTIN", "TTOU", "CONT", "PIPE", "XFSZ", "SEGV", "BUS", "FPE", "ILL")
RELAYED = CATCHABLE - {getattr(signal, f"SIG{name}") for name in _LEFT_ALONE}

_PATIENCE_S = 0.1  # a scheduler signals the processes of a job one after another
_SAME_SIGNAL_S = 0.03


class _Witness:
    def __init__(self, in_group: bool) -> None:
        self.in_group = in_group
        reading, self._lifeline = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, reading, fd) for fd in (0, 1, 2)]
        try:
            self.pid = os.posix_spawn(
                "/bin/cat",
                ["cat"],
                {MARKER: MONITOR},
                file_actions=actions,
                setsigmask=CATCHABLE,  # stopped before its exec, it would hold us in this call
                setpgroup=os.getpgrp() if in_group else 0,
            )
        except OSError:  # then every signal is passed on
            self.pid = 0
        os.close(reading)

    def pending(self) -> set[int]:
        status = read_once(f"/proc/{self.pid}/status") or b""
        mask = int(status.partition(b"ShdPnd:")[2][:17] or b"0", 16)
        return {number for number in RELAYED if mask >> (number - 1) & 1}

    def dismiss(self) -> None:
        os.close(self._lifeline)


class Relay:
    """Create it with all signals blocked, just after the job was forked."""

    def __init__(self, job_pid: int) -> None:
        self._job_pid = job_pid
        self._witnesses = [_Witness(in_group=True), _Witness(in_group=False)]
        self.pids = {witness.pid for witness in self._witnesses}
        self._direct_at_s: dict[int, float] = {}
        self.fd, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        for number in RELAYED | {signal.SIGCHLD}:
            signal.signal(number, lambda *_: None)

    def _hear_witnesses(self) -> None:
        """A pending signal can't be cleared, so a witness that has one is replaced."""
        for index, witness in enumerate(self._witnesses):
            if witness.pending():
                self._witnesses[index] = _Witness(witness.in_group)
                self.pids.add(self._witnesses[index].pid)
                if not witness.in_group or os.getpgid(self._job_pid) == os.getpgrp():
                    self._direct_at_s |= dict.fromkeys(witness.pending(), time.monotonic())
                witness.dismiss()

    def pass_on(self) -> set[int]:
        """Call when `fd` is readable, while the job has not been reaped. Returns what came."""
        received_s = time.monotonic()
        numbers = [number for number in os.read(self.fd, 4096) if number in RELAYED]
        received = set(numbers)
        while numbers:
            self._hear_witnesses()
            recent_s = received_s - _SAME_SIGNAL_S
            numbers = [n for n in numbers if self._direct_at_s.get(n, 0.0) < recent_s]
            if not numbers or time.monotonic() - received_s > _PATIENCE_S:
                break
            time.sleep(0.005)
        for number in numbers:
            with contextlib.suppress(PermissionError):
                os.kill(self._job_pid, number)
        return received

    def close(self) -> None:
        """From here on, no signal changes how we exit."""
        signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)
        signal.set_wakeup_fd(-1)
        for witness in self._witnesses:
            witness.dismiss()
