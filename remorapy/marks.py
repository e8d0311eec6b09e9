"""`mark` and `phase`, which run inside the user's program: they never raise, and never hang.

A mark is a line in a file in the node's memory, which the agent locks and reads. Where no agent
does, the line goes to the output directory. `record/phases.py` reads the lines.
"""

import os
import time

MARK, BEGIN, END, TALLY = "mark", "begin", "end", "tally"
MAX_NAME_CHARS = 100
MAX_NAMES = 1000
OTHERS = "(others)"
_MAX_FILE_BYTES = 64 << 20
# A name that is used more often than this is only timed, which takes no system call.
_FREE_USES = 250
_MORE_USES_PER_S = 1.0
_PATIENCE_S = 0.2  # with the output directory, for all of a process's marks together
_MAX_UNWRITTEN = 10_000


def inbox_path(run_id: str) -> str:
    return "/dev/shm/" + f"remora_{run_id}_{os.uname().nodename}.marks".replace("/", "_")


def process_name(pid: int) -> str:
    """A PID means nothing without its namespace."""
    return f"{os.stat('/proc/self/ns/pid').st_ino}:{pid}"


def _append(fd: int, line: bytes) -> None:
    if os.fstat(fd).st_size < _MAX_FILE_BYTES:
        os.write(fd, line)


def _to_agent(line: bytes) -> bool:
    import fcntl

    flags = os.O_RDWR | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW
    try:
        fd = os.open(inbox_path(os.environ["REMORA_RUN"]), flags)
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


class _Directory:
    """The output directory, which may be slow or hang: a thread writes, and is not long awaited."""

    def __init__(self) -> None:
        import atexit
        import threading

        self._unwritten: list[bytes] = []
        self._writing = threading.Lock()
        self._thread = threading.Thread()
        self._patience_s = _PATIENCE_S
        atexit.register(_quietly, self._wait, _PATIENCE_S)

    def add(self, line: bytes) -> None:
        import threading

        if len(self._unwritten) < _MAX_UNWRITTEN:
            self._unwritten.append(line)
        if not self._writing.locked():
            self._thread = threading.Thread(target=_quietly, args=(self._write,), daemon=True)
            self._thread.start()
            self._wait(self._patience_s)

    def _wait(self, timeout_s: float) -> None:
        began_s = time.monotonic()
        self._thread.join(timeout_s)
        self._patience_s -= time.monotonic() - began_s

    def _write(self) -> None:
        from remorapy.record.layout import node_file

        while self._unwritten and self._writing.acquire(blocking=False):
            try:
                lines = [self._unwritten.pop(0) for _ in range(len(self._unwritten))]
                path = node_file(os.environ["REMORA_RUN_DIR"], os.uname().nodename, "marks")
                with open(path, "ab", buffering=0) as file:
                    _append(file.fileno(), b"".join(lines))
            finally:
                self._writing.release()


class _Name:
    """This process's use of one name."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.uses = 0
        self.depth = 0  # of `phase` blocks, and the latest mark, that have this name
        self.entered_s = self.total_s = 0.0
        self.quiet_until_s = 0.0  # tallies and repeats wait for 1% of the process's age
        self.only_timed = False


class _Marker:
    """What this process has marked so far."""

    def __init__(self) -> None:
        self._born_s = self._marked_s = time.monotonic()
        self._names: dict[str, _Name] = {}
        self._current: _Name | None = None
        self._directory: _Directory | None = None

    def _name(self, given: object) -> _Name:
        text = str(given).strip()[:MAX_NAME_CHARS] or "(unnamed)"
        if text not in self._names:
            text = text if len(self._names) < MAX_NAMES else OTHERS
            self._names.setdefault(text, _Name(text))
        return self._names[text]

    def _is_overused(self, name: _Name, now_s: float) -> bool:
        return name.uses > _FREE_USES + (now_s - self._born_s) * _MORE_USES_PER_S

    def _enter(self, name: _Name, now_s: float) -> None:
        name.uses += 1
        name.depth += 1
        if name.depth == 1:
            name.entered_s = now_s
        if not name.only_timed and self._is_overused(name, now_s):
            import atexit

            name.only_timed = True
            atexit.register(_quietly, self._tally, name)
            self._tally(name)

    def _leave(self, name: _Name, now_s: float) -> None:
        name.depth -= 1
        if not name.depth:
            name.total_s += now_s - name.entered_s
        if name.only_timed and now_s > name.quiet_until_s:
            self._tally(name)

    def _tally(self, name: _Name) -> None:
        now_s = time.monotonic()
        self._send(TALLY, name, now_s, name.total_s + (now_s - name.entered_s) * (name.depth > 0))

    def mark(self, given: object) -> None:
        now_s, name, previous = time.monotonic(), self._name(given), self._current
        since_s, self._marked_s, self._current = self._marked_s, now_s, name
        if name is previous:  # news only if another process has marked something else since
            if now_s > name.quiet_until_s:
                self._send(MARK, name, now_s, now_s)
            return
        if previous:
            self._leave(previous, now_s)
        self._enter(name, now_s)
        if not (name.only_timed and previous and previous.only_timed):
            self._send(MARK, name, now_s, since_s)
            if previous and previous.only_timed:
                self._tally(previous)

    def begin(self, given: object) -> tuple[_Name, str | None]:
        """Also returns who was told."""
        now_s, name = time.monotonic(), self._name(given)
        self._enter(name, now_s)
        return name, None if name.only_timed else self._send(BEGIN, name, now_s)

    def end(self, name: _Name, told: str | None) -> None:
        now_s = time.monotonic()
        self._leave(name, now_s)
        if told:  # an agent that came late knows nothing of the block
            self._send(END, name, now_s, try_agent=told == "agent")

    def _send(
        self, action: str, name: _Name, now_s: float, value_s: float = 0.0, try_agent: bool = True
    ) -> str:
        name.quiet_until_s = now_s + min(5.0, 0.05 + (now_s - self._born_s) / 100)
        text = name.text.encode(errors="backslashreplace").hex()
        clocks = f"{now_s:.6f} {time.time() - time.monotonic():.4f}"
        line = f"{clocks} {action} {text} {process_name(os.getpid())} {value_s:.6f}\n".encode()
        if try_agent and _to_agent(line):
            return "agent"
        self._directory = self._directory or _Directory()
        self._directory.add(line)
        return "directory"


_marker = _Marker()

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Result = TypeVar("Result")


def _quietly(function: "Callable[..., Result]", *arguments: object) -> "Result | None":
    """Does nothing outside a monitored job."""
    try:
        return function(*arguments) if "REMORA_RUN" in os.environ else None
    except Exception:  # noqa: BLE001 - a lost mark must not cost the job
        return None


def mark(name: str) -> None:
    """Start a phase of the job. It lasts until the next mark, on any node, or the job's end."""
    _quietly(_marker.mark, name)


class phase:
    """`with remorapy.phase(NAME):` is a phase for as long as any process is inside the block."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._begun: list[tuple[_Name, str | None] | None] = []

    def __enter__(self) -> None:
        self._begun.append(_quietly(_marker.begin, self._name))

    def __exit__(self, *error: object) -> None:
        if begun := self._begun.pop():
            _quietly(_marker.end, *begun)
