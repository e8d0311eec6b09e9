"""Writing the report where no single launcher can: all agents try, and one gets the claim."""

import contextlib
import os
import time
from collections.abc import Iterator

from remorapy.record import layout
from remorapy.record.run import Run
from remorapy.report.build import build

_STALE_S = 30.0  # no agent lives that long without its launcher
_OTHERS_S = 1.5  # for the other nodes' digests; after that their spools will do
_OTHERS_S_PER_NODE = 0.005


def _create(path: str, text: str = "") -> bool:
    """Whether we were the first."""
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


@contextlib.contextmanager
def _claim(directory: str) -> Iterator[bool]:
    path = f"{directory}/{layout.CLAIM}"
    with contextlib.suppress(FileNotFoundError):
        if time.time() - os.stat(path).st_mtime > _STALE_S:
            os.unlink(path)
    if not _create(path):
        yield False
        return
    try:
        yield True
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _published(run: Run) -> int:
    return sum(name.endswith(".digest") for name in os.listdir(f"{run.directory}/{layout.NODES}"))


def _report(run: Run, wait_s: float) -> str:
    """The summary, unless another is writing it."""
    screen, seen = "", -1
    deadline_s = time.monotonic() + wait_s
    # A node that publishes while we hold the claim leaves its part to us.
    while seen < run.node_count and (not screen or seen < _published(run)):
        with _claim(run.directory) as claimed:
            if not claimed:
                break
            while (seen := _published(run)) < run.node_count and time.monotonic() < deadline_s:
                time.sleep(0.1)
            screen = build(run.directory)
    return screen


def _once(run: Run, screen: str) -> str:
    """The log gets the first summary: a later, fuller one only replaces the files."""
    return screen if screen and _create(f"{run.directory}/{layout.SHOWN}", screen) else ""


def unless_shown(run: Run, screen: str) -> str:
    """For the launcher: an agent may have taken it for dead while it was only slow."""
    path = f"{run.directory}/{layout.SHOWN}"
    with contextlib.suppress(OSError):  # a full disk is no reason to keep it back
        if not _create(path, screen):
            with open(path, encoding="utf-8") as file:
                return "" if file.read() == screen else screen
    return screen


def rescue(run: Run, to_log: bool) -> None:
    """In an agent whose launcher is gone, or is about to be killed."""
    screen = _report(run, min(5.0, _OTHERS_S + _OTHERS_S_PER_NODE * run.node_count))
    if to_log and run.log and _once(run, screen):
        with contextlib.suppress(OSError):
            fd = os.open(run.log, os.O_WRONLY | os.O_APPEND)
            os.write(fd, screen.encode())
            os.close(fd)


def finish_step(run: Run, failed: bool) -> str:
    """Under `srun remorapy`, the last node to end reports; or one that failed, while it can.

    A node that lost its agent never publishes, so after a failure each that ends reports again.
    """
    has_failure = failed or os.path.exists(f"{run.directory}/{layout.SHOWN}")
    is_due = has_failure or _published(run) >= run.node_count
    return _once(run, _report(run, _OTHERS_S)) if is_due else ""
