"""The lines of the live view, for a screen of a given size or for a pipe."""

import math
import shlex
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from remorapy.live.nodes import ENDED, HISTORY, UNREAD, Now, last
from remorapy.messages import printable
from remorapy.record.node import Array
from remorapy.record.run import Run
from remorapy.report.text import clip
from remorapy.units import duration, size
from remorapy.unknowns import mean_known, sum_known

_BLOCKS, _PLAIN_BLOCKS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_FULL = 0.9  # of the memory
_LATELY = 5  # samples by which nodes are ranked
_LATELY_S = 300.0  # an alert marks its node for so long
_MOST_ALERTS = 3
_LEAST_ROWS = 4
_SEVERITIES = {"critical": ("!", "bold red"), "warning": ("!", "yellow"), "note": ("-", "")}


class Line(NamedTuple):
    text: str
    style: str = ""  # as the rich library names them


def _share(values: Iterable[float]) -> str:
    """Their mean."""
    mean = mean_known(values)
    return "-" if mean is None else f"{mean:.0%}"


def _size(values: Iterable[float]) -> str:
    """Their sum, as `ls -h` has it: `21.4G`."""
    total = sum_known(values)
    return "-" if total is None else size(total).replace(" ", "").removesuffix("iB")


def _is_alarmed(node: Now) -> bool:
    return any(
        event["kind"] in ("alert", "guard") and event["time_s"] > node.elapsed_s - _LATELY_S
        for event in node.events
    )


def _badness(node: Now) -> tuple[bool, bool, bool, float]:
    """Silent, short of memory, alarmed, and then the idlest."""
    busy = mean_known((node.gpu if len(node.gpu) else node.cpu)[-_LATELY:].tolist())
    is_silent = node.trouble not in ("", ENDED, UNREAD)
    return is_silent, last(node.memory) > _FULL, _is_alarmed(node), -2 if busy is None else -busy


class Table:
    """One row a node. The histories take the width that is left."""

    def __init__(self, nodes: list[Now], width: int, is_plain: bool) -> None:
        self._blocks = _PLAIN_BLOCKS if is_plain else _BLOCKS
        self._has_gpu = any(len(node.gpu) for node in nodes)
        self._name_width = max(4, *(len(printable(node.name)) for node in nodes))
        if not is_plain:
            self._name_width = min(self._name_width, width // 4)
        self._history = 0
        spare = width - len(self.head().text)
        self._history = max(0, min(HISTORY, spare // (2 + self._has_gpu)))

    def _cells(self, name: str, figures: list[str], histories: list[str]) -> str:
        cpu, memory, share, gpu, gpu_memory, read, write = figures
        cpus, memories, gpus = (text[: self._history].ljust(self._history) for text in histories)
        text = f"{name:{self._name_width + 2}}{cpu:>4} {cpus} {memory:>6}{share:>5} {memories}"
        text += f" {gpu:>4} {gpus} {gpu_memory:>5}" * self._has_gpu
        return f"{text} {read:>6} {write:>7}"

    def _history_of(self, shares: Array) -> str:
        top = len(self._blocks) - 1
        shown = shares[max(0, len(shares) - self._history) :].tolist()
        marks = (" " if math.isnan(s) else self._blocks[round(top * min(1, s))] for s in shown)
        return "".join(marks).rjust(self._history)

    def head(self) -> Line:
        figures = ["CPU", "Memory", "", "GPU", "GMem", "Read/s", "Write/s"]
        return Line(self._cells("Node", figures, [""] * 3), "reverse")

    def _figures(self, nodes: list[Now]) -> list[str]:
        return [
            _share(last(node.cpu) for node in nodes),
            _size(node.memory_bytes for node in nodes),
            _share(last(node.memory) for node in nodes),
            _share(last(node.gpu) for node in nodes),
            _size(node.gpu_memory_bytes for node in nodes),
            _size(node.read_bytes_per_s for node in nodes),
            _size(node.write_bytes_per_s for node in nodes),
        ]

    def total(self, nodes: list[Now]) -> Line:
        return Line(self._cells("All", self._figures(nodes), [""] * 3), "bold")

    def row(self, node: Now) -> Line:
        is_silent, is_full, is_alarmed, _ = _badness(node)
        name = clip(node.name, self._name_width) + "*" * node.node_wide + "!" * is_alarmed
        style = "red" if is_silent or is_full else "yellow" * is_alarmed
        if node.trouble:
            return Line(f"{name:{self._name_width + 2}} {printable(node.trouble)}", style)
        histories = [self._history_of(shares) for shares in (node.cpu, node.memory, node.gpu)]
        return Line(self._cells(name, self._figures([node]), histories), style)


def _title(run: Run, nodes: list[Now], width: int) -> Line:
    reporting = sum(not node.trouble for node in nodes)
    count = f"{reporting} of " * (reporting < len(nodes)) + f"{len(nodes)} node"
    elapsed_s, limit_s = max(node.elapsed_s for node in nodes), run.request.time_limit_s
    age = duration(round(elapsed_s)) if elapsed_s >= 1 else "0 s"
    if limit_s:
        left_s = limit_s - (run.request.elapsed_before_s or 0) - elapsed_s
        age += f", {duration(round(left_s))} left" * (left_s >= 1)
    job = f"Job {run.request.job_id}" if run.request.job_id else "Run"
    text = f"{job} on {count}{'s' * (len(nodes) > 1)}, {age}: {shlex.join(run.command)}"
    return Line(clip(text, max(4, width)), "bold")


def alert_lines(nodes: list[Now]) -> list[Line]:
    """The newest, last."""
    events = [
        (e, node.name) for node in nodes for e in node.events if e["kind"] in ("alert", "guard")
    ]
    events.sort(key=lambda pair: pair[0]["time_s"])
    lines = []
    for event, name in events[-_MOST_ALERTS:]:
        if event["kind"] == "guard":
            what = f"the memory guard is ending the job: {size(event['headroom_bytes'])} left"
        else:
            what = f"{event['rule']}: {event.get('shown') or event['value']}"
        text = f"Alert on {name} after {duration(event['time_s'])}: {what}"
        lines.append(Line(printable(text), "yellow"))
    if len(events) > _MOST_ALERTS:
        lines.insert(0, Line(f"{len(events)} alerts so far. The newest:", "yellow"))
    return lines


def finding_lines(findings: list[dict[str, Any]] | None, at_s: float, width: int) -> list[Line]:
    if findings is None:
        return [Line("Looking for findings...", "dim")]
    span = f"the first {duration(round(at_s))}" if at_s >= 1 else "the first moments"
    lines = [Line(f"Findings in {span}:" if findings else f"No findings in {span}.", "bold")]
    for finding in findings:
        mark, style = _SEVERITIES[finding["severity"]]
        for key, indent in (("message", f"{mark} "), ("advice", "  ")):
            text = printable(finding.get(key) or "")
            wrapped = textwrap.wrap(
                text, max(20, width), initial_indent=indent, subsequent_indent="  "
            )
            lines += [Line(part, style if key == "message" else "") for part in wrapped]
    return lines


def node_lines(run: Run, nodes: list[Now], width: int, height: int | None = None) -> list[Line]:
    """In `height` lines, with the worst nodes first if not all fit. None is for a pipe."""
    table = Table(nodes, width, is_plain=height is None)
    top = [_title(run, nodes, width), table.head()]
    top += [table.total(nodes)] if len(nodes) > 1 else []
    notes = []
    if any(node.node_wide for node in nodes):
        notes.append(
            Line("* The whole node's: the job's processes can't be told from others.", "dim")
        )
    if all(node.trouble.startswith("no sample") for node in nodes):
        notes.append(Line("If the job was killed, `remorapy report` writes its summary.", "dim"))
    if height is not None and len(top) + len(nodes) + len(notes) > height:
        room = max(1, height - len(top) - len(notes) - 1)
        notes.insert(0, Line(f"... and {len(nodes) - room} more; the worst are shown", "dim"))
        nodes = sorted(nodes, key=_badness, reverse=True)[:room]
    return [*top, *map(table.row, nodes), *notes]


def screen(run: Run, nodes: list[Now], findings: list[Line], width: int, height: int) -> list[Line]:
    """Alerts and findings get up to half of it, or what the nodes leave."""
    below = [Line(""), *alert_lines(nodes), *findings]
    room = max(height - len(nodes) - 4, min(height // 2, height - _LEAST_ROWS - 4), 0)
    if len(below) > room:
        below = [*below[: room - 1], Line("... more with `remorapy live | less`", "dim")] * (
            room > 1
        )
    return node_lines(run, nodes, width, height - len(below)) + below
