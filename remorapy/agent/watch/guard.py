"""The memory guard: ends the job in good order before the kernel kills a process of its choice.

Each agent signals the job's processes on its own node, and the one that fires tells the others.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from remorapy.agent.watch.headroom import Headroom, Room
from remorapy.collect.collector import Host
from remorapy.collect.processes.membership import Newcomers, Role
from remorapy.collect.processes.process import TICK_NS, Process, Stat, read_environment, read_stat
from remorapy.record import layout
from remorapy.units import size

GRACE_S = 5.0  # between TERM and KILL
_GRACE_AFTER_END_S = 1.5  # once the command has ended: the launcher waits for us
_SRUN_S = 1.0
_LEAST_S, _MOST_S = 0.01, 1.0  # between two looks at the headroom
_SCAN_EVERY_S = 0.1
_BYTES_PER_CPU_S = 2 << 30  # about as fast as a core can touch new memory
_BYTES_PER_NODE_S = 64 << 30
_FIRED = "guard"


def _lives(stat: Stat) -> bool:
    """Whether its PID still names it. A zombie counts while other threads of it run."""
    now = read_stat(stat.pid)
    if not now or now.started_ticks != stat.started_ticks:
        return False
    return not now.zombie or os.stat(f"/proc/{stat.pid}/task").st_nlink > 3


def _describe(stat: Stat, sampled: Process | None) -> dict[str, Any]:
    process = Process(stat, keep_open=False)
    process.read_memory(0, always=True)
    process.read_rank(read_environment(stat.pid))
    if sampled and not process.virtual_bytes:  # it is exiting, perhaps killed by the kernel
        process = sampled
    return {
        "pid": stat.pid,
        "name": (read_stat(stat.pid) or stat).name.decode(errors="backslashreplace"),
        "rank": process.rank,
        "memory_bytes": process.anon_bytes + process.shared_bytes,
    }


class Guard:
    def __init__(self, host: Host, shout: Callable[..., None]) -> None:
        self._host = host
        self._shout = shout
        self._headroom = Headroom(host)
        self._newcomers = Newcomers()
        self._members: dict[int, Stat] = {}
        self._warned: set[int] = set()  # those that have had their TERM
        self._woken = threading.Event()
        self._fired = False  # here or on another node
        self._stopped_s = float("inf")
        self._thread: threading.Thread | None = None

    def start(self, run: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def hear(self, *words: object) -> None:
        if words == (_FIRED,):
            self._fired = True
            self._woken.set()

    def exchange_by_file(self) -> None:
        """Under `srun remorapy` no launcher joins the nodes, so a file carries the news."""
        path = f"{self._host.run.directory}/{layout.NODES}/{_FIRED}"
        if os.path.exists(path):
            self.hear(_FIRED)
        elif self._fired:
            layout.publish(path, b"")

    def stop(self) -> None:
        """If it has fired, first see the job's last processes out."""
        self._stopped_s = time.monotonic()
        self._woken.set()
        if self._thread:
            self._thread.join(_GRACE_AFTER_END_S + _SRUN_S)

    def run(self) -> None:
        """Look again before the fastest job could be halfway through the reserve."""
        host = self._host
        least_bytes = host.settings.min_free
        cpus = os.cpu_count() if host.run.launch == "ranks" else len(os.sched_getaffinity(0))
        bytes_per_s = min(_BYTES_PER_NODE_S, _BYTES_PER_CPU_S * max(2, cpus or 0))
        wait_s = 0.0
        while not self._woken.wait(wait_s):
            room = self._headroom.read()
            if not room:
                host.warn("guard", f"the memory guard can't read the free memory on {host.name}")
                wait_s = _MOST_S
            elif room.free_bytes < least_bytes and host.job.membership.job_pid is not None:
                self._end_job(room, is_cause=True)
                return
            else:
                wait_s = (room.free_bytes - least_bytes / 2) / bytes_per_s
                wait_s = _LEAST_S if self._headroom.may_lag else min(_MOST_S, max(_LEAST_S, wait_s))
        if self._fired:
            self._end_job(self._headroom.read(), is_cause=False)

    def _processes(self) -> Iterator[Stat]:
        """The known ones at once, then those born since. Parents come before their children."""
        job = self._host.job
        known = {process.pid: process.stat for process in list(job.processes.values())}
        candidates, self._members = known | self._members, {}
        for stat in candidates.values():
            with contextlib.suppress(OSError):
                if _lives(stat):
                    self._members[stat.pid] = stat
                    yield stat
        self._newcomers.forget()
        for stat in self._newcomers.take(self._members):
            if not stat.zombie and job.membership.role(stat, self._members)[0] is Role.JOB:
                self._members[stat.pid] = stat
                yield stat

    def _signal(self, stat: Stat, number: int) -> None:
        with contextlib.suppress(OSError):
            if _lives(stat):
                os.kill(stat.pid, number)

    def _terminate(self, stat: Stat) -> None:
        if stat.pid not in self._warned:
            self._warned.add(stat.pid)
            self._signal(stat, signal.SIGTERM)

    def _warn_processes(self, born_by: tuple[int, int]) -> list[dict[str, Any]]:
        """TERM, but not for what a handler of it starts, nor for srun, which would send KILL."""
        described = []
        for stat in self._processes():
            if (stat.started_ticks, stat.pid) <= born_by and stat.pid not in self._warned:
                with contextlib.suppress(OSError):
                    described.append(_describe(stat, self._host.job.processes.get(stat.pid)))
                    if described[-1]["name"] != "srun":
                        self._terminate(stat)
        return described

    def _end_job(self, room: Room | None, is_cause: bool) -> None:
        self._fired = True
        fired_s = time.monotonic()
        # A handler can start its first command within the same tick, so the PID counts too.
        born_by = time.clock_gettime_ns(time.CLOCK_BOOTTIME) // TICK_NS, self._newcomers.last_pid()
        described = self._warn_processes(born_by)
        if room and is_cause:
            self._shout(_FIRED)
            self._report(room, max(described, key=lambda p: p["memory_bytes"], default=None))

        # A job that keeps growing gets no grace.
        floor_bytes = min(self._host.settings.min_free, room.free_bytes if room else 0) / 2
        scan_due_s = fired_s + _SCAN_EVERY_S
        while (now_s := time.monotonic()) < min(
            fired_s + GRACE_S, self._stopped_s + _GRACE_AFTER_END_S
        ):
            room = self._headroom.read()
            if room and room.free_bytes < floor_bytes:
                break
            if now_s >= min(scan_due_s, self._stopped_s):
                self._warn_processes(born_by)
                scan_due_s = time.monotonic() + _SCAN_EVERY_S
                if now_s >= self._stopped_s and not self._members:
                    return
            time.sleep(_LEAST_S)
        self._kill_all()

    def _kill_all(self) -> None:
        """Until the command has ended and nothing of it is left."""
        srun_until_s = time.monotonic() + _SRUN_S
        while True:
            is_last = time.monotonic() >= self._stopped_s
            for stat in self._processes():
                # On TERM, srun ends its step on every node, also where we have no agent.
                if stat.name == b"srun" and time.monotonic() < srun_until_s:
                    self._terminate(stat)
                else:
                    self._signal(stat, signal.SIGKILL)
            is_overdue = time.monotonic() > self._stopped_s + _GRACE_AFTER_END_S + _SRUN_S
            if is_overdue or (is_last and not self._members):
                return
            time.sleep(_SCAN_EVERY_S)

    def _report(self, room: Room, largest: dict[str, Any] | None) -> None:
        host = self._host
        host.event(
            _FIRED,
            headroom_bytes=room.free_bytes,
            limit_bytes=room.limit_bytes,
            min_free_bytes=host.settings.min_free,
            process=largest,
        )
        line = f"ending the job: {host.name} has {size(room.free_bytes)} of memory left"
        line += f", less than --min-free {size(host.settings.min_free)}"
        if largest:
            memory = host.job.memory  # no sample will see it this large
            memory.peak_bytes = max(memory.peak_bytes, largest["memory_bytes"])
            held = size(largest["memory_bytes"])
            line += f"; {largest['name']} (PID {largest['pid']}) holds {held}"
        host.warn("guard fired", line)
