"""Runs steps on the schedule, so that one that hangs holds up nothing else.

Waking a thread costs as much as reading a few files, so the steps share one thread, a lane. A step
that takes too long keeps that lane to itself, and the others move on to a new one.
"""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from remorapy.collect.collector import Host
from remorapy.record.schedule import next_due_s

STUCK_AFTER_S = 0.3


class Step(NamedTuple):
    name: str
    run: Callable[[], bool | None]  # never raises; True if it need not be run again


class Lane:
    def __init__(self, host: Host, steps: list[Step], position: int = 0, late_s: float = 0) -> None:
        self._host = host
        self._late_s = late_s  # behind the other lanes, for steps that use their readings
        self._steps = steps
        self._position = position
        self._since_s: float | None = None
        self._lock = threading.Lock()
        self._alarm = threading.Lock()  # released to wake the lane: cheaper than an Event
        self._alarm.acquire()
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def _run(self) -> None:
        host = self._host
        while True:
            is_last = host.stopping and self._position == 0
            began_s = time.monotonic()
            if self._late_s and not is_last:
                time.sleep(self._late_s)
            is_over: bool | None = False
            while step := self._advance(is_over):
                is_over = step.run()
            if is_last or not self._steps:
                return
            while not host.stopping:
                left_s = next_due_s(began_s - host.zero_s, host.settings.period) - host.elapsed_s()
                if left_s <= 0 or not self._alarm.acquire(timeout=left_s):
                    break

    def _advance(self, drop_last: bool | None) -> Step | None:
        with self._lock:
            if drop_last:
                del self._steps[self._position]
            else:
                self._position += self._since_s is not None
            if self._position >= len(self._steps):
                self._position, self._since_s = 0, None
                return None
            self._since_s = time.monotonic()
            return self._steps[self._position]

    def wake(self) -> None:
        """The job's clock was set, or it is time to stop."""
        with self._lock:
            if self._alarm.locked():
                self._alarm.release()

    def stuck_step(self, longer_than_s: float) -> Step | None:
        with self._lock:
            stuck = self._since_s is not None and time.monotonic() - self._since_s > longer_than_s
            return self._steps[self._position] if stuck else None

    def split_if_stuck(self) -> "Lane | None":
        """A new lane for the steps that wait behind a stuck one."""
        stuck = self.stuck_step(STUCK_AFTER_S)
        with self._lock:
            if not stuck or len(self._steps) == 1 or self._steps[self._position] is not stuck:
                return None
            others = [step for step in self._steps if step is not stuck]
            position, self._steps, self._position = self._position, [stuck], 0
        return Lane(self._host, others, position)
