"""A mark, as the line that a process of the job appends to its node's inbox."""

import fcntl
import functools
import os
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from remorapy.record import layout

MARK, BEGIN, END, TALLY = "mark", "begin", "end", "tally"
MAX_NAMES = 1000
OTHERS = "(others)"
_MAX_NAME_CHARS = 100


class Mark(NamedTuple):
    at_s: float  # CLOCK_MONOTONIC of its node, until the job's axis is known
    action: str
    name: str
    process: str
    value_s: float  # of a MARK: when its process last marked. Of a TALLY: the time so far
    epoch_s: float = 0.0


def usable_name(given: str, taken: Collection[str]) -> str:
    name = given.strip()[:_MAX_NAME_CHARS] or "(unnamed)"
    return name if name in taken or len(taken) < MAX_NAMES else OTHERS


def process_name(pid: int) -> str:
    """A PID means nothing without its namespace."""
    return f"{os.stat('/proc/self/ns/pid').st_ino}:{pid}"


def line(at_s: float, action: str, name: str, value_s: float) -> bytes:
    clocks = f"{at_s:.6f} {time.time() - time.monotonic():.4f}"
    text = name.encode(errors="backslashreplace").hex()
    return f"{clocks} {action} {text} {process_name(os.getpid())} {value_s:.6f}\n".encode()


def parse(lines: bytes) -> Iterator[Mark]:
    """A torn line was never written."""
    for line in lines.split(b"\n")[:-1]:
        try:
            at, to_epoch, action, name, process, value = line.decode().split(" ")
            text, at_s = bytes.fromhex(name).decode(), float(at)
            mark = Mark(at_s, action, text, process, float(value), at_s + float(to_epoch))
        except ValueError:
            continue
        yield mark


def open_inbox(path: str) -> int:
    """It is locked while it is open: that is how a writer knows that the agent lives."""
    fd = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600)
    fcntl.flock(fd, fcntl.LOCK_EX)
    return fd


@functools.cache
def first_inbox(run_id: str) -> int:
    """A launcher opens it for the agent that it forks, since the job may mark before that is up."""
    return open_inbox(layout.inbox(run_id, "marks"))
