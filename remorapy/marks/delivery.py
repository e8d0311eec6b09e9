"""Takes a mark to the node's agent or, where none reads, to the output directory."""

import atexit
import contextlib
import fcntl
import os
import threading
import time

from remorapy.record import layout
from remorapy.record.run import DIRECTORY, MARKER

_MAX_FILE_BYTES = 64 << 20
_PATIENCE_S = 0.2  # with the output directory, for all of a process's marks together
_MAX_UNWRITTEN = 10_000


def _append(fd: int, line: bytes) -> None:
    if os.fstat(fd).st_size < _MAX_FILE_BYTES:
        os.write(fd, line)


def to_agent(line: bytes) -> bool:
    flags = os.O_RDWR | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW
    try:
        fd = os.open(layout.inbox(os.environ[MARKER], "marks"), flags)
    except OSError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        if os.fstat(fd).st_uid == os.geteuid():
            _append(fd, line)
            return True
    finally:
        os.close(fd)
    return False


class Directory:
    """The output directory, which may be slow or hang: a thread writes, and is not long awaited."""

    def __init__(self) -> None:
        self._unwritten: list[bytes] = []
        self._writing = threading.Lock()
        self._thread = threading.Thread()
        self._patience_s = _PATIENCE_S
        atexit.register(self._wait, _PATIENCE_S)

    def add(self, line: bytes) -> None:
        if len(self._unwritten) < _MAX_UNWRITTEN:
            self._unwritten.append(line)
        if not self._writing.locked():
            self._thread = threading.Thread(target=self._write, daemon=True)
            self._thread.start()
            self._wait(self._patience_s)

    def _wait(self, timeout_s: float) -> None:
        began_s = time.monotonic()
        if self._thread.is_alive():
            self._thread.join(timeout_s)
        self._patience_s -= time.monotonic() - began_s

    def _write(self) -> None:
        while self._unwritten and self._writing.acquire(blocking=False):
            with contextlib.suppress(OSError, KeyError):
                lines = [self._unwritten.pop(0) for _ in range(len(self._unwritten))]
                path = layout.node_file(os.environ[DIRECTORY], os.uname().nodename, "marks")
                with open(path, "ab", buffering=0) as file:
                    _append(file.fileno(), b"".join(lines))
            self._writing.release()
