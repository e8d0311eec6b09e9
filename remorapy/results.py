"""What `remorapy.load` returns: a run's figures, and every sample of one node at a time."""

import difflib
from collections.abc import Collection
from typing import Any, NamedTuple

from remorapy.findings.evaluate import conclude
from remorapy.hosts import fold
from remorapy.job.model import Job, assemble
from remorapy.job.summary import Summary, written
from remorapy.messages import Problem, cause
from remorapy.record import layout, manifest, spool
from remorapy.record.metric import Metric
from remorapy.record.node import Array
from remorapy.reduce.attribution import attribute, is_evidence
from remorapy.reduce.node import read_node
from remorapy.reduce.samples import Samples


class TimeSeries(NamedTuple):
    """One metric on one node. Row i holds for the `span_s[i]` seconds that end at `time_s[i]`."""

    name: str
    node: str
    unit: str  # of the values; a counter gives its rate
    scope: str  # "job": the job's own; "node": everything on the node
    time_s: Array
    span_s: Array
    values: Array  # the instances combined; NaN is unknown
    instances: dict[str, Array]  # each core, GPU or file system; empty if it has none


def _summary(job: Job) -> Summary:
    """The one that was written, if it is final; else that of the record as it is now."""
    if not (summary := written(job.directory)):
        return conclude(job)
    spool.check_format(summary["format"], f"{job.directory}/{layout.SUMMARY_JSON}")
    return summary if summary["complete"] else conclude(job)


class Results:
    """A run as it was when loaded. docs/export.md describes it."""

    def __init__(self, wanted: str | int | None) -> None:
        try:
            self.directory = manifest.find(None if wanted is None else str(wanted))
            self.job = assemble(self.directory, read_only=True)
        except OSError as error:
            raise Problem(cause(error)) from error
        if not self.job.nodes:
            name, why = next(iter(self.job.missing.items()))
            raise Problem(f"no node of {self.directory} can be read ({name}: {why})")
        self.summary = _summary(self.job)
        self.totals: dict[str, Any] = {
            key: value for key, value in self.summary.items() if not isinstance(value, list | dict)
        }
        self.findings: list[dict[str, Any]] = self.summary["findings"]
        self.phases: list[dict[str, Any]] = self.summary.get("phases", [])
        self.nodes = [node.name for node in self.job.nodes]
        self.metrics: dict[str, Metric] = self.job.metrics
        self.unreadable = dict(self.job.missing)  # nodes whose samples are not all here, and why
        self._held: dict[str, dict[str, Samples]] = {}
        self._held_names: set[str] = set()

    def __repr__(self) -> str:
        return f"<remorapy run {self.directory} on {fold(self.nodes)}: {len(self.metrics)} metrics>"

    def samples(self, node: str, names: Collection[str]) -> dict[str, Samples]:
        """At least these of a node's metrics. Only the last node asked for stays in memory."""
        if node not in self._held or not self._held_names.issuperset(names):
            if node not in self.nodes:
                why = self.job.missing.get(node) or f"the run's nodes are {fold(self.nodes)}"
                raise Problem(f"no samples of {node}: {why}")
            # Who comes back for a second metric will want more, and each reading checks the file.
            self._held_names = set(self.metrics if node in self._held else names)
            self._held_names |= {name for name, m in self.metrics.items() if is_evidence(m)}
            self._held.clear()
            try:
                record = read_node(self.job.run, node, self.directory, self._held_names)
            except OSError as error:
                raise Problem(cause(error)) from error
            if not record:
                left_in = self.job.nodes[self.nodes.index(node)].fact("samples_left_in")
                path = layout.node_file(self.directory, node, "h5")
                raise Problem(
                    f"the samples of {node} were left on it, in {left_in}"
                    if left_in
                    else f"{path} is missing"
                )
            if record.damage:
                self.unreadable[node] = record.damage
            self._held[node] = attribute(record)[0]
        return self._held[node]

    def series(self, name: str, node: str | None = None) -> TimeSeries:
        """Every sample of a metric. `node` may be left out of a run on one node."""
        if name not in self.metrics:
            near = difflib.get_close_matches(name, self.metrics) or sorted(self.metrics)
            raise Problem(f"this run has no metric {name}; it has {', '.join(near)}")
        if node is None and len(self.job.node_names) > 1:
            raise Problem(f"name one of the run's nodes, {fold(self.nodes)}: series(name, node)")
        node = self.nodes[0] if node is None else node
        if not (samples := self.samples(node, [name]).get(name)):
            raise Problem(f"{node} has no readings of {name}")
        samples = samples._replace(values=samples.values.copy())  # the caller may change them
        columns = zip(samples.instances, samples.values.T, strict=True)
        return TimeSeries(
            name,
            node,
            samples.metric.shown_unit,
            samples.metric.scope,
            samples.time_s.copy(),
            samples.span_s.copy(),
            samples.combined(),
            {instance: column for instance, column in columns if instance},
        )
