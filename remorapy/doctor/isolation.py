"""Runs each check in a process of its own, since a driver may crash or hang."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable

from remorapy.doctor.checks import Verdict
from remorapy.messages import cause
from remorapy.record import spool

Check = Callable[[], Verdict]
_PATIENCE_S = 8.0


def _in_child(check: Check, pipe: int) -> None:
    os.setsid()  # so that what it starts ends with it
    nowhere = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(nowhere, fd)  # one that can't be killed must not hold `doctor | less` open
    signal.alarm(round(3 * _PATIENCE_S))
    try:
        verdict = check()
    except (Exception, SystemExit) as error:  # noqa: BLE001 - another package's code, or a driver
        verdict = Verdict("no", f"failed: {cause(error)}")
    os.write(pipe, spool.pack([text[:1000] for text in verdict]))


def run_all(checks: dict[str, Check]) -> dict[str, Verdict]:
    running = {}
    for name, check in checks.items():
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                _in_child(check, writing)
            finally:
                os._exit(0)
        os.close(writing)
        running[reading] = name, pid
    verdicts = dict.fromkeys(checks, Verdict("hung", f"no answer within {_PATIENCE_S:g} s"))
    deadline_s = time.monotonic() + _PATIENCE_S
    while running and (left_s := deadline_s - time.monotonic()) > 0:
        ready = select.select(list(running), [], [], left_s)[0]
        for pipe in ready:
            data = os.read(pipe, 1 << 16)
            verdict = Verdict(*spool.unpack(data)) if data else Verdict("no", "it crashed")
            verdicts[running.pop(pipe)[0]] = verdict
    for _, pid in running.values():
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    return verdicts
