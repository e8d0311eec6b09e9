"""One `perf record | perf script` on some processes. Samples are named at once, not stored."""

import contextlib
import os
import select
import signal
import subprocess
import time

from remorapy.collect.perf import program
from remorapy.collect.perf.tally import FIELDS

# Small buffers fit any limit on locked memory, and are handed on every few seconds.
_RECORD = "record -o - --no-buildid --no-buildid-cache --no-bpf-event --timestamp --mmap-pages 8"


class Session:
    def __init__(self, pids: set[int], options: list[str]) -> None:
        self.pids = pids
        self.inherits = (
            "--per-thread" not in options
        )  # it follows new threads and children by itself
        self.started_s = time.monotonic()
        self.attached = self.stopped = self.ended = self.sampled = False
        self._rest = b""
        self._errors, self._its_errors = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.programs: list[subprocess.Popen[bytes]] = []
        self._start([*_RECORD.split(), *options], subprocess.DEVNULL)

    def _start(self, arguments: list[str], source: int) -> None:
        self.fd, its_output = os.pipe()
        try:
            self.programs.append(program.start(arguments, source, its_output, self._its_errors))
        finally:
            os.close(its_output)

    def advance(self, poll_events: int) -> bytes:
        """Call when `fd` is ready. Returns whole lines of samples."""
        if not poll_events & select.POLLIN:
            self.ended = True
        elif not self.attached:  # `perf record` writes nothing before its events are open
            self.attached, records = True, self.fd
            self._start(["script", "-i", "-", "-F", FIELDS], records)
            os.close(records)
        else:
            lines, _, self._rest = (self._rest + os.read(self.fd, 1 << 16)).rpartition(b"\n")
            self.sampled |= bool(lines)
            return lines
        return b""

    def stop(self) -> None:
        """What was sampled still arrives."""
        self.stopped = True
        os.kill(self.programs[0].pid, signal.SIGTERM if self.attached else signal.SIGKILL)

    def close(self) -> bytes:
        """Kills the programs, without reaping them. Returns their error output."""
        for process in self.programs:
            os.kill(process.pid, signal.SIGKILL)
        said = b""
        with contextlib.suppress(BlockingIOError):
            said = os.read(self._errors, 4096)
        for fd in (self.fd, self._errors, self._its_errors):
            os.close(fd)
        return said
