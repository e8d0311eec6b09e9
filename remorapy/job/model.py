"""The job: its manifest and the digests of its nodes, on one time axis."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from remorapy.messages import Problem, cause
from remorapy.record import manifest
from remorapy.record.metric import Metric
from remorapy.record.node import Array
from remorapy.record.run import Ending, worst_ending
from remorapy.reduce import thin
from remorapy.reduce.digest import Digest
from remorapy.reduce.node import peek_node, reduce_node
from remorapy.settings import Settings
from remorapy.unknowns import sum_known

NO_RECORD = "no record"  # why a node is missing, where no damage is to blame
_OTHERS_CORES = 0.5  # others used so much CPU: the node's counters are not the job's alone
_OTHERS_SHARE = 0.1
_LATE_S = 10.0


class Job:
    def __init__(
        self,
        directory: str,
        recorded: manifest.Manifest,
        nodes: list[Digest],
        missing: dict[str, str],
        aggregation: str | None = None,
    ) -> None:
        self.directory = directory
        self.run = recorded.run
        self.request = recorded.run.request
        self.settings = Settings(recorded.run.settings)
        self.node_names = recorded.nodes
        self.nodes = nodes
        self._sums: dict[tuple[str, str], tuple[Array, Array, float] | None] = {}
        self.missing = missing  # nodes without a record, and why
        self.aggregation = aggregation or ("local" if len(recorded.nodes) == 1 else "files")
        self.ending = recorded.ending or self._ending_on_nodes()
        last_s = max((node.last_s for node in nodes), default=0.0)
        self.elapsed_s = self.ending.elapsed_s if self.ending else max(0.0, last_s)

        width_s = max((node.width_s for node in nodes), default=1.0)
        self.edges_s = thin.bin_edges_s(self.elapsed_s, width_s)  # of every series' bins
        for node in nodes:
            if (node.width_s, len(node.edges_s)) != (width_s, len(self.edges_s)):
                node.edges_s = self.edges_s

    def _ending_on_nodes(self) -> Ending | None:
        endings = [Ending(**fact) for node in self.nodes if (fact := node.fact("ending"))]
        if endings and self.run.launch == "ranks" and len(endings) < len(self.node_names):
            endings.append(Ending(0.0, None, None))
        return worst_ending(endings) if endings else None

    @functools.cached_property
    def metrics(self) -> dict[str, Metric]:
        """Those with readings on any node."""
        distinct = {id(node.metrics): node.metrics for node in self.nodes}
        return {name: metric for metrics in distinct.values() for name, metric in metrics.items()}

    def state(self, node: Digest) -> str:
        whole = node.end == "stopped" and not node.damage and not node.fact("dropped_samples")
        return "ok" if whole and node.first_s < _LATE_S else "partial"

    @functools.cached_property
    def complete(self) -> bool:
        return (
            bool(self.ending)
            and not self.missing
            and all(self.state(n) == "ok" for n in self.nodes)
        )

    def is_shared(self, node: Digest) -> bool:
        """Whether node-wide counters may hold the work of others."""
        cpus, node_cpus = node.fact("cpus"), node.fact("node_cpus")
        if self.request.whole_nodes:
            return False
        if self.request.scheduler and cpus and node_cpus and cpus < node_cpus:
            return True
        user, system, own = (node.mean(f"cpu.{name}") or 0.0 for name in ("user", "system", "job"))
        return user + system - own > max(_OTHERS_CORES, _OTHERS_SHARE * own)

    def events(self, kind: str) -> list[dict[str, Any]]:
        """Of all nodes, in the order of their times."""
        events = [
            {"node": node.name} | {key: value for key, value in event.items() if key != "kind"}
            for node in self.nodes
            for event in node.events
            if event["kind"] == kind
        ]
        return sorted(events, key=lambda event: event["time_s"])

    def total(self, name: str) -> float | None:
        """A counter's increase, summed over the nodes that have it."""
        return sum_known(node.total(name) for node in self.nodes)

    def peak_of_sum(self, names: Iterable[str], instance: str = "") -> float | None:
        """The highest rate of these `bursts` counters together, over all nodes at one time."""
        parts = [part for name in names if (part := self._summed_counts(name, instance))]
        if not parts:
            return None
        time_s = parts[0][0]
        counts = np.sum([np.interp(time_s, own_s, own) for own_s, own, _ in parts], axis=0)
        # In a very large job the points are thinned, and one node's own peak may be the higher.
        return float(max(*(part[2] for part in parts), (np.diff(counts) / np.diff(time_s)).max()))

    def _summed_counts(self, name: str, instance: str) -> tuple[Array, Array, float] | None:
        """Times, the increase on all nodes until each, and the highest rate of any one node."""
        if (name, instance) not in self._sums:
            time_s, sums, single = np.zeros(0), np.zeros(0), 0.0
            for node in sorted(self.nodes, key=lambda node: node.first_s - node.last_s):
                if counts := node.counts(name, instance):
                    if not len(time_s):
                        time_s, sums = counts[0], np.zeros(len(counts[0]))
                    sums += np.interp(time_s, counts[0], counts[1])
                    single = max(single, counts[2])
            self._sums[name, instance] = (time_s, sums, single) if len(time_s) else None
        return self._sums[name, instance]

    def lines(self, name: str) -> Array:
        """nodes x bins: each node's line, NaN where it has none."""
        lines = np.full((len(self.nodes), len(self.edges_s) - 1), np.nan)
        for row, node in enumerate(self.nodes):
            if series := node.series(name):
                lines[row] = series.line
        return lines


def assemble(
    directory: str,
    gathered: Mapping[str, bytes] | None = None,
    aggregation: str | None = None,
    progress: Callable[[], None] = lambda: None,
    read_only: bool = False,
) -> Job:
    """Nodes whose digests were not `gathered` are taken from their files."""
    recorded = manifest.read(directory)
    digest_of = peek_node if read_only else lambda *node: reduce_node(*node)[0]
    nodes, missing = [], {}
    for name in recorded.nodes:
        try:
            if data := (gathered or {}).get(name) or digest_of(recorded.run, name, directory):
                nodes.append(Digest(data))
            else:
                missing[name] = NO_RECORD
        except (Problem, OSError) as error:
            missing[name] = cause(error)
        progress()
    return Job(directory, recorded, nodes, missing, aggregation)
