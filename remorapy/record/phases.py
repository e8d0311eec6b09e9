"""From marks to phases. An agent does this for its node, and the report for the whole job."""

from collections import Counter

from remorapy.record.marks import BEGIN, END, MARK, MAX_NAMES, OTHERS, TALLY, Mark

EVENT = "phase"  # the kind of event that holds a mark
ONLY_TIMED = "phases_only_timed"  # a fact: the seconds of each phase that has too many spans
_MAX_ECHOES = 1 << 15


class Timeline:
    """Takes marks in the order of their times."""

    def __init__(self) -> None:
        self.only_timed: dict[str, float] = {}
        self.blocks: Counter[tuple[str, str]] = Counter()  # open ones, by process and name
        self.current: str | None = None  # the name of the latest mark
        self.spans: dict[str, list[list[float]]] = {}  # the last is open while it has one number
        self._marked_s: dict[str, float] = {}
        self._echoes: dict[float, float] = {}  # a repeated mark's time, and that of the first
        self._inside: Counter[str] = Counter()  # open blocks by name
        self._total_s: dict[str, float] = {}

    def take(self, mark: Mark) -> Mark | None:
        """The mark, if it changes anything."""
        if mark.name not in self.spans and len(self.spans) >= MAX_NAMES:
            mark = mark._replace(name=OTHERS)
        name, block = mark.name, (mark.process, mark.name)
        if mark.action == TALLY:
            self.spans.setdefault(name, [])
            self.only_timed[name] = max(mark.value_s, self.only_timed.get(name, 0.0))
        elif mark.action == MARK:
            return self._take_mark(mark)
        elif mark.action == BEGIN or (mark.action == END and block in self.blocks):
            step = 1 if mark.action == BEGIN else -1
            self.blocks[block] += step
            self._inside[name] += step
            if not self.blocks[block]:
                del self.blocks[block]
            self._update(name, mark.at_s)
            if self._inside[name] == (step > 0):  # the first to enter, or the last to leave
                return mark
        return None

    def _take_mark(self, mark: Mark) -> Mark | None:
        """Of ranks that pass the same mark, the first counts, however far the others lag."""
        name, since_s = mark.name, self._echoes.get(mark.value_s, mark.value_s)
        if name == self.current or since_s < self._marked_s.get(name, since_s):
            if len(self._echoes) > _MAX_ECHOES:
                self._echoes = dict(list(self._echoes.items())[_MAX_ECHOES // 2 :])
            self._echoes[mark.at_s] = self._marked_s[name]
            return None
        previous, self.current, self._marked_s[name] = self.current, name, mark.at_s
        self._update(name, mark.at_s)
        if previous:
            self._update(previous, mark.at_s)
        return mark._replace(value_s=since_s)

    def _update(self, name: str, now_s: float) -> None:
        spans = self.spans.setdefault(name, [])
        is_open = bool(spans) and len(spans[-1]) == 1
        if name == self.current or self._inside[name]:
            if not is_open:
                spans.append([now_s])
        elif is_open:
            spans[-1].append(max(now_s, spans[-1][0]))
            self._total_s[name] = self._total_s.get(name, 0.0) + spans[-1][1] - spans[-1][0]

    def elapsed_s(self, name: str, now_s: float) -> float:
        last = self.spans[name][-1] if self.spans[name] else []
        return self._total_s.get(name, 0.0) + (now_s - last[0] if len(last) == 1 else 0.0)
