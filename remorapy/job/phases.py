"""When each phase of the job was, from the marks of all nodes."""

import os
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from remorapy.job.model import Job
from remorapy.record import layout
from remorapy.record.marks import BEGIN, END, MARK, Mark, parse
from remorapy.record.phases import EVENT, ONLY_TIMED, Timeline


class Phase(NamedTuple):
    name: str
    elapsed_s: float
    spans: list[list[float]]  # none, if it came and went too often to keep them


def _on_job_axis(mark: Mark, zero_s: float) -> Mark:
    value_s = mark.value_s - zero_s if mark.action == MARK else mark.value_s
    return mark._replace(at_s=mark.at_s - zero_s, value_s=value_s)


def _from_agents(job: Job) -> Iterator[Mark]:
    for node in job.nodes:
        latest = {}
        for event in node.events:
            if event["kind"] == EVENT:
                action, name = event["action"], event["name"]
                mark = Mark(event["at_s"], action, name, node.name, event["value_s"])
                if action != MARK:
                    latest[name] = action
                yield _on_job_axis(mark, node.zero_s)
        if node.end:  # a block that was never left; without an end, the node may be in it still
            unended = (name for name, action in latest.items() if action != END)
            yield from (Mark(node.last_s, END, name, node.name, 0.0) for name in unended)


def _from_files(job: Job) -> Iterator[Mark]:
    """Marks that found no agent. Those of a host without a record are placed by its wall clock."""
    folder = f"{job.directory}/{layout.NODES}"
    paths = [f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".marks")]
    if not paths:
        return
    nodes = {layout.node_file(job.directory, n.fact("hostname", ""), "marks"): n for n in job.nodes}
    epochs_s = [n.zero_s + offset_s for n in job.nodes if (offset_s := n.fact("epoch_offset_s"))]
    epoch_s = statistics.median(epochs_s or [job.run.started_epoch_s])
    for path in paths:
        node = nodes.get(path)
        with open(path, "rb") as file:
            marks = list(parse(file.read()))
        begun = {(mark.process, mark.name) for mark in marks if mark.action == BEGIN}
        for mark in marks:
            zero_s = node.zero_s if node else epoch_s - (mark.epoch_s - mark.at_s)
            # A block may have begun while the agent still lived.
            is_own = (mark.process, mark.name) in begun
            process = node.name if node and not is_own else path + mark.process
            yield _on_job_axis(mark._replace(process=process), zero_s)


def phases(job: Job) -> list[Phase]:
    """In the order in which they first began."""
    timeline = Timeline()
    for mark in sorted([*_from_agents(job), *_from_files(job)], key=lambda mark: mark.at_s):
        timeline.take(mark._replace(at_s=min(max(mark.at_s, 0.0), job.elapsed_s)))
    only_timed = timeline.only_timed
    for node in job.nodes:
        for name, seconds in node.fact(ONLY_TIMED, {}).items():
            only_timed[name] = max(seconds, only_timed.get(name, 0.0))

    found = []
    for name in timeline.spans | only_timed:
        if name in only_timed:
            found.append(Phase(name, min(only_timed[name], job.elapsed_s), []))
        else:
            spans = [[*span, job.elapsed_s][:2] for span in timeline.spans[name]]
            found.append(Phase(name, timeline.elapsed_s(name, job.elapsed_s), spans))
    return found
