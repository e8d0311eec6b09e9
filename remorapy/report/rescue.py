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


@contextlib.contextmanager
def _claim(directory: str) -> Iterator[bool]:
    path = f"{directory}/{layout.CLAIM}"
    with contextlib.suppress(FileNotFoundError):
        if time.time() - os.stat(path).st_mtime > _STALE_S:
            os.unlink(path)
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666))
    except FileExistsError:
        yield False
        return
    try:
        yield True
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _published(run: Run) -> int:
    return sum(name.endswith(".digest") for name in os.listdir(f"{run.directory}/{layout.NODES}"))


def _report_once(run: Run, wait_s: float) -> str:
    """The summary, if it is the first: a later, fuller one only replaces the files."""
    with _claim(run.directory) as claimed:
        if not claimed:
            return ""
        deadline_s = time.monotonic() + wait_s
        while _published(run) < run.node_count and time.monotonic() < deadline_s:
            time.sleep(0.1)
        is_first = not os.path.exists(f"{run.directory}/{layout.SUMMARY_TEXT}")
        return build(run.directory) * is_first


def rescue(run: Run) -> None:
    """In an agent whose launcher is gone."""
    screen = _report_once(run, min(5.0, _OTHERS_S + _OTHERS_S_PER_NODE * run.node_count))
    if screen and run.log:
        with contextlib.suppress(OSError):
            fd = os.open(run.log, os.O_WRONLY | os.O_APPEND)
            os.write(fd, screen.encode())
            os.close(fd)


def finish_step(run: Run, failed: bool) -> str:
    """Under `srun remorapy`, the last node to end reports; or one that failed, while it can."""
    if _published(run) >= run.node_count:
        return _report_once(run, 0.0)
    return _report_once(run, _OTHERS_S) if failed else ""
