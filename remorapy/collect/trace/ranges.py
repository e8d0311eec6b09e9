"""From NVTX ranges to the marks of phases, as `remorapy.phase` would have made them."""

from collections import Counter, defaultdict

from remorapy.collect.trace.format import END, POP, PUSH, START, Note
from remorapy.record import marks

# NVIDIA's libraries put a range around each of their calls. Those are not the job's phases.
_LIBRARIES = (b"nccl", b"cccl", b"cublas", b"cudnn", b"cufft", b"cufile", b"cusolver", b"cusparse")
_MOST_OPEN = 10_000  # in a process; one that has more doesn't close them

Mark = tuple[str, str, float, float]  # action, name, at_s, value_s


class _Process:
    def __init__(self) -> None:
        self.stacks: dict[tuple[int, bytes], list[str]] = defaultdict(list)  # by thread and domain
        self.started: dict[int, str] = {}
        self.depths: Counter[str] = Counter()
        self.open = 0
        self.entered_s: dict[str, float] = {}
        self.total_s: dict[str, float] = defaultdict(float)
        self.heard_s = 0.0


class Ranges:
    def __init__(self, node_count: int) -> None:
        self._marks: list[Mark] = []
        self._processes: dict[str, _Process] = defaultdict(_Process)
        self._spans_left = max(100, min(20_000, 200_000 // node_count))
        self._spans: Counter[str] = Counter()
        self._only_timed_s: dict[str, float] = {}  # in the process that spent the longest in it
        self._told_s: dict[str, float] = {}

    def take(self, process: str, note: Note) -> None:
        domain, _, message = note.text.partition(b"\n")
        if domain.lower().startswith(_LIBRARIES):
            return
        own, at_s = self._processes[process], note.time_ns / 1e9
        if note.kind in (PUSH, START) and own.open < _MOST_OPEN:
            name = marks.usable_name(message.decode(errors="replace"), self._spans)
            if note.kind == PUSH:
                own.stacks[note.id, domain].append(name)
            else:
                own.started[note.id] = name
            self._enter(own, name, at_s)
        elif note.kind == POP and own.stacks[note.id, domain]:
            self._leave(own, own.stacks[note.id, domain].pop(), at_s)
        elif note.kind == END and note.id in own.started:
            self._leave(own, own.started.pop(note.id), at_s)

    def _enter(self, own: _Process, name: str, at_s: float) -> None:
        own.open += 1
        own.depths[name] += 1
        if own.depths[name] == 1:
            own.entered_s[name] = at_s
            self._spans[name] += 1
            # A name in an inner loop must leave spans for those that come later.
            if name in self._only_timed_s or 10 * self._spans[name] > self._spans_left:
                self._only_timed_s.setdefault(name, 0.0)
            else:
                self._spans_left -= 1
                self._marks.append((marks.BEGIN, name, at_s, 0.0))

    def _leave(self, own: _Process, name: str, at_s: float) -> None:
        own.open -= 1
        own.depths[name] -= 1
        if not own.depths[name]:
            own.total_s[name] += at_s - own.entered_s[name]
            if name in self._only_timed_s:
                self._only_timed_s[name] = max(self._only_timed_s[name], own.total_s[name])
            else:
                self._marks.append((marks.END, name, at_s, 0.0))

    def heard(self, process: str, at_s: float) -> None:
        if process in self._processes:
            self._processes[process].heard_s = at_s

    def close(self, process: str) -> None:
        """Its open ranges end when it was last heard of."""
        if own := self._processes.pop(process, None):
            for name in list(own.depths.elements()):
                self._leave(own, name, own.heard_s)

    def tally(self, at_s: float) -> None:
        for name, seconds in self._only_timed_s.items():
            if self._told_s.get(name) != seconds:
                self._told_s[name] = seconds
                self._marks.append((marks.TALLY, name, at_s, seconds))

    def new_marks(self) -> list[Mark]:
        found, self._marks = self._marks, []
        return found
