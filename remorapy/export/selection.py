"""The part of a run that is exported, handed out one node at a time."""

import fnmatch
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from remorapy.hosts import fold
from remorapy.messages import Problem
from remorapy.record.node import Array
from remorapy.reduce.samples import Samples
from remorapy.results import Results


def _matches(name: str, pattern: str) -> bool:
    return any(fnmatch.fnmatchcase(name, p) for p in (pattern.lower(), f"{pattern.lower()}.*"))


class Selection:
    """`metrics` are names, topics such as "cpu", or patterns with `*`. None given means all."""

    def __init__(
        self, results: Results, nodes: Sequence[str] = (), metrics: Sequence[str] = ()
    ) -> None:
        self.results = results
        everywhere = results.job.node_names
        if unknown := set(nodes).difference(everywhere):
            raise Problem(f"this run has no node {min(unknown)}; it ran on {fold(everywhere)}")
        self.nodes = list(dict.fromkeys(nodes or everywhere))
        for pattern in metrics:
            if not any(_matches(name.lower(), pattern) for name in results.metrics):
                topics = ", ".join(sorted({name.partition(".")[0] for name in results.metrics}))
                raise Problem(f"this run has no metric {pattern}; its topics are {topics}")
        self.metrics_are_chosen = bool(metrics)
        self.metrics = {
            name: metric
            for name, metric in results.metrics.items()
            if any(_matches(name.lower(), pattern) for pattern in metrics or ["*"])
        }

    def by_node(self) -> Iterator[tuple[str, list[Samples]]]:
        """A node that can't be read is left out, and noted in `results.unreadable`."""
        any_read = False
        for node in self.nodes:
            try:
                samples = self.results.samples(node, self.metrics)
            except Problem as problem:
                self.results.unreadable.setdefault(node, str(problem))
            else:
                any_read = True
                yield node, [s for name, s in samples.items() if name in self.metrics]
        if not any_read:
            raise Problem(f"{self.nodes[0]}: {self.results.unreadable[self.nodes[0]]}")


def known_columns(samples: Samples) -> Iterator[tuple[str, Array, NDArray[np.bool_]]]:
    """Each instance with a reading: its name, its values, and which of those are known."""
    for instance, column in zip(samples.instances, samples.values.T, strict=True):
        if (known := ~np.isnan(column)).any():
            yield instance, column, known


def number_format(samples: Samples) -> str:
    """A gauge keeps every digit. A rate is no better than its two time stamps."""
    return "%.15g" if samples.metric.kind == "gauge" else "%.7g"
