"""Keeps perf attached to all of the job's threads on this node.

perf can't be given more processes while it runs, and under srun the ranks are nobody's children
here. So whenever a thread works unsampled, a new session is started on all of them, and the old one
is stopped once that has attached.
"""

import os
import resource
import select
import subprocess
import threading
import time

from remorapy.collect.collector import Host
from remorapy.collect.perf import program
from remorapy.collect.perf.session import Session
from remorapy.collect.perf.tally import Tally
from remorapy.collect.perf.tasks import Tasks
from remorapy.messages import cause

_MOST_HZ, _LEAST_HZ, _NODE_HZ = 199, 23, 4000  # for a thread, and for all CPUs together
_RENEW_S = 600.0  # `perf script` grows with every process and library that it sees
_BURST, _RESTART_EVERY_S = 8, 10.0  # starts in quick succession, and in the long run
_MOST_UNMAPPED = 20
# To follow new threads perf needs each event once for each CPU and thread, and a fork copies them.
_MOST_COPIED, _MOST_EVENTS = 256, 16384
_MOST_THREADS = 1024  # otherwise each has a buffer of its own, in locked memory


class Profiler:
    def __init__(self, host: Host, groups: program.Groups) -> None:
        self.failure = ""
        self._host = host
        self._groups = groups
        self._tasks = Tasks(host.job)
        self._rate_hz = max(_LEAST_HZ, min(_MOST_HZ, _NODE_HZ // len(os.sched_getaffinity(0))))
        self.tally = Tally(groups, self._rate_hz, self._tasks.is_readable)
        self._sessions: list[Session] = []  # the last is the current one, unless it was stopped
        self._ended: list[subprocess.Popen[bytes]] = []
        self._accounted = 0
        self._starts_left, self._looked_s = float(_BURST), time.monotonic()
        self._failures = 0
        self._deadline_s: float | None = None
        self._alarm, self._ring = os.pipe()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self, deadline_s: float) -> None:
        """Take in the samples that arrive until then, and end perf."""
        self._deadline_s = deadline_s
        os.write(self._ring, b"!")
        self._thread.join(deadline_s + 0.1 - time.monotonic())

    def reap(self) -> None:
        """An ended perf stays a zombie for a sample, which books its CPU time to the monitor."""
        due = len(self._ended) if self._deadline_s else self._accounted
        for _ in range(due):
            self._ended.pop(0).wait()
        self._accounted = len(self._ended)

    def _run(self) -> None:
        try:
            while not (self._deadline_s or self.failure):
                self._look()
                due_s = time.monotonic() + min(1.0, max(0.02, self._host.elapsed_s() / 100))
                while time.monotonic() < due_s and not self._deadline_s:
                    self._listen(due_s, self._alarm)
            for session in self._sessions:
                session.stop()
            while self._sessions and time.monotonic() < (self._deadline_s or 0):
                self._listen(self._deadline_s or 0)
        except Exception as error:  # noqa: BLE001 - it must become the collector's one line
            self.failure = cause(error)
        finally:
            for session in list(self._sessions):
                session.stopped = True
                self._close(session)

    def _look(self) -> None:
        now_s, tasks = time.monotonic(), self._tasks
        since_s, self._looked_s = now_s - self._looked_s, now_s
        self._starts_left = min(_BURST, self._starts_left + since_s / _RESTART_EVERY_S)
        current = next((s for s in reversed(self._sessions) if not s.stopped), None)
        tasks.look(inherited=bool(current and current.attached and current.inherits))
        if self._starts_left < 1 or len(self._sessions) > 2 or (current and not current.attached):
            return
        if (
            not current
            or tasks.is_work_missed(since_s)
            or self.tally.unmapped > _MOST_UNMAPPED  # a library was loaded while perf attached
            or now_s - current.started_s > _RENEW_S
        ) and (pids := tasks.attachable()):
            self._start(pids)

    def _start(self, pids: set[int]) -> None:
        copied = (os.cpu_count() or 1) * (1 + sum(map(len, self._groups)))
        most = min(_MOST_EVENTS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        options = program.event_options(self._groups, self._rate_hz)
        flag, targets, threads = "--pid", sorted(pids), len(self._tasks.all)
        if copied > _MOST_COPIED or copied * threads > most:
            options.append("--per-thread")
            if threads > _MOST_THREADS:
                flag, targets = "--tid", self._tasks.busiest(pids, _MOST_THREADS)
        self._sessions.append(Session(pids, [*options, flag, ",".join(map(str, targets))]))
        self._starts_left -= 1
        self._tasks.missed.clear()

    def _listen(self, until_s: float, *alarms: int) -> None:
        poll, sessions = select.poll(), {session.fd: session for session in self._sessions}
        for fd in (*sessions, *alarms):
            poll.register(fd, select.POLLIN)
        for fd, events in poll.poll(max(0.0, 1000 * (until_s - time.monotonic()))):
            if not (session := sessions.get(fd)):
                continue
            was_attached, unmapped = session.attached, self.tally.unmapped
            self.tally.add(session.advance(events))
            if session.stopped:
                self.tally.unmapped = unmapped
            if session.ended:
                self._close(session)
            elif session.attached and not was_attached:
                self._tasks.look(inherited=False)  # what began meanwhile may have slipped through
                self.tally.unmapped = 0
                for older in self._sessions[: self._sessions.index(session)]:
                    older.stop()

    def _close(self, session: Session) -> None:
        self._sessions.remove(session)
        said = session.close()
        self._ended += session.programs
        if session.stopped:
            return
        self._tasks.missed = set(self._tasks.all)
        if session.sampled:
            self._failures = 0
        elif session.pids <= self._tasks.attachable():  # else it just came too late
            self._failures += 1
            if self._failures > 1 and self._groups:
                self._failures, self._groups = 0, []
                reason = program.complaint(said)
                self._host.warn("LCPI", f"no LCPI on {self._host.name}: {reason}")
            elif self._failures > 1:
                self.failure = program.complaint(said)
