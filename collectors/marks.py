"""The job's marks of its phases, from a file in the node's memory that its processes append to."""

import contextlib
import os
import time

from remorapy.collect.collector import Collector, Host, Readings, Unavailable
from remorapy.record import layout, marks
from remorapy.record.marks import Mark, parse
from remorapy.record.phases import EVENT, ONLY_TIMED, Timeline

_RENEW_BYTES = 1 << 16
_EVENTS_OF_A_NAME = 200_000  # on all nodes together; past its share, a node only times the name


class _Inbox:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._offset = 0

    def take(self, size: int) -> bytes:
        data = os.pread(self.fd, size - self._offset, self._offset) if size > self._offset else b""
        data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        return data


class Marks(Collector):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        host.note(epoch_offset_s=time.time() - time.monotonic())
        self._path = layout.inbox(host.run.id, "marks")
        try:
            self._inboxes = [_Inbox(marks.first_inbox(host.run.id))]
        except OSError as error:
            reason = f"marks go to the output directory, since /dev/shm says: {error.strerror}"
            raise Unavailable(reason) from error
        self._timeline = Timeline()
        self._events: dict[str, int] = {}
        self._most_events = max(64, min(20_000, _EVENTS_OF_A_NAME // host.run.node_count))
        self._overused: set[str] = set()

    def read(self) -> Readings:
        timeline = self._timeline
        # Looked for first: all that they ever wrote is then in the inbox.
        dead = {process for process, _ in timeline.blocks if _is_dead(process)}
        for mark in sorted(parse(self._take_lines())):
            self._take(mark)
        now_s = time.monotonic()
        for process, name in list(timeline.blocks.elements()):
            if process in dead:
                self._take(Mark(now_s, marks.END, name, process, 0.0))
        if self._overused or timeline.only_timed:
            seconds = {name: timeline.elapsed_s(name, now_s) for name in self._overused}
            self.host.note(**{ONLY_TIMED: seconds | timeline.only_timed})
        return {}

    def _take_lines(self) -> bytes:
        lines = b""
        for inbox in self._inboxes:
            status = os.fstat(inbox.fd)
            lines += inbox.take(status.st_size)
        if len(self._inboxes) > 1:  # the old one stayed a period, for writers that had it open
            os.close(self._inboxes.pop(0).fd)
        if status.st_size > _RENEW_BYTES and not self.host.stopping:
            self._inboxes.append(_Inbox(marks.open_inbox(self._path + ".new")))
            os.replace(self._path + ".new", self._path)
        return lines

    def _take(self, mark: Mark) -> None:
        previous = self._timeline.current
        if not (change := self._timeline.take(mark)):
            return
        name = change.name
        self._events[name] = self._events.get(name, 0) + 1
        if self._events[name] > self._most_events:
            self._overused.add(name)
            del self._timeline.spans[name][:-1]
            if change.action != marks.MARK or previous in self._overused:  # it ends no other phase
                return
        self.host.event(
            EVENT, action=change.action, name=name, at_s=change.at_s, value_s=change.value_s
        )

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
        for inbox in self._inboxes:
            os.close(inbox.fd)


def _is_dead(process: str) -> bool:
    pid = int(process.partition(":")[2])
    return marks.process_name(pid) == process and not os.path.exists(f"/proc/{pid}")


COLLECTOR = Marks
