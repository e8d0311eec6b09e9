"""One process's marks. A name that is used in a tight loop is only timed, with no system call."""

import atexit
import contextlib
import time

from remorapy.marks import delivery
from remorapy.record import marks
from remorapy.record.marks import BEGIN, END, MARK, TALLY

_FREE_USES = 250
_MORE_USES_PER_S = 1.0


class Name:
    """This process's use of one name."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.uses = 0
        self.depth = 0  # of `phase` blocks, and the latest mark, that have this name
        self.entered_s = self.total_s = 0.0
        self.quiet_until_s = 0.0  # tallies and repeats wait for 1% of the process's age
        self.only_timed = False


class Marker:
    """What this process has marked so far."""

    def __init__(self, born_s: float) -> None:
        self._born_s = self._marked_s = born_s
        self._names: dict[str, Name] = {}
        self._current: Name | None = None
        self._directory: delivery.Directory | None = None

    def _name(self, given: object) -> Name:
        text = marks.usable_name(str(given), self._names)
        if text not in self._names:
            self._names.setdefault(text, Name(text))
        return self._names[text]

    def _is_overused(self, name: Name, now_s: float) -> bool:
        return name.uses > _FREE_USES + (now_s - self._born_s) * _MORE_USES_PER_S

    def _enter(self, name: Name, now_s: float) -> None:
        name.uses += 1
        name.depth += 1
        if name.depth == 1:
            name.entered_s = now_s
        if not name.only_timed and self._is_overused(name, now_s):
            name.only_timed = True
            atexit.register(self._last_tally, name)
            self._tally(name)

    def _leave(self, name: Name, now_s: float) -> None:
        name.depth -= 1
        if not name.depth:
            name.total_s += now_s - name.entered_s
        if name.only_timed and now_s > name.quiet_until_s:
            self._tally(name)

    def _tally(self, name: Name) -> None:
        now_s = time.monotonic()
        self._send(TALLY, name, now_s, name.total_s + (now_s - name.entered_s) * (name.depth > 0))

    def _last_tally(self, name: Name) -> None:
        with contextlib.suppress(OSError, KeyError, RuntimeError):  # no thread starts at exit
            self._tally(name)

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

    def begin(self, given: object) -> tuple[Name, str | None]:
        """Also returns who was told."""
        now_s, name = time.monotonic(), self._name(given)
        self._enter(name, now_s)
        return name, None if name.only_timed else self._send(BEGIN, name, now_s)

    def end(self, name: Name, told: str | None) -> None:
        now_s = time.monotonic()
        self._leave(name, now_s)
        if told:  # an agent that came late knows nothing of the block
            self._send(END, name, now_s, try_agent=told == "agent")

    def _send(
        self, action: str, name: Name, now_s: float, value_s: float = 0.0, try_agent: bool = True
    ) -> str:
        name.quiet_until_s = now_s + min(5.0, 0.05 + (now_s - self._born_s) / 100)
        line = marks.line(now_s, action, name.text, value_s)
        if try_agent and delivery.to_agent(line):
            return "agent"
        self._directory = self._directory or delivery.Directory()
        self._directory.add(line)
        return "directory"
