"""The findings so far. They need every sample, so they are renewed a node at a time, and seldom."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

from remorapy.job.model import NO_RECORD, Job
from remorapy.live.nodes import LiveNode
from remorapy.messages import Problem
from remorapy.record.manifest import Manifest
from remorapy.record.node import NodeRecord, SpoolFollower
from remorapy.record.spool import Reader
from remorapy.reduce import digest
from remorapy.reduce.condense import condense
from remorapy.reduce.node import read_node

_EVERY_S = 3.0
_REST = 9  # times as long as the work took: a login node is shared
_KEPT_BYTES = 512 << 20  # of samples in memory; nodes beyond that are read again each time


class LiveFindings:
    def __init__(self, directory: str, recorded: Manifest, nodes: list[LiveNode]) -> None:
        self.findings: list[dict[str, Any]] | None = None
        self.elapsed_s = 0.0  # of the job, when they were drawn
        self._directory = directory
        self._recorded = recorded
        self._nodes = nodes
        self._followers: dict[str, SpoolFollower] = {}
        self._round: Iterator[None] = iter(())
        self._due_s = 0.0
        self._worked_s = 0.0

    def step(self) -> bool:
        """Do a little of the work. Whether there was any to do."""
        began_s = time.monotonic()
        if began_s >= self._due_s:
            self._round, self._due_s, self._worked_s = self._renew(), math.inf, 0.0
        if self._due_s < math.inf:
            return False
        is_done = next(self._round, True)
        self._worked_s += time.monotonic() - began_s
        if is_done:
            self._due_s = time.monotonic() + max(_EVERY_S, _REST * self._worked_s)
        return True

    def _record(self, node: LiveNode, keep: bool) -> NodeRecord | None:
        name = node.now.name
        follower = self._followers.pop(name, None)
        with contextlib.suppress(FileNotFoundError):  # the node has ended
            if keep and node.spool:
                self._followers[name] = follower = follower or SpoolFollower(Reader(node.spool))
                return follower.record()
        return read_node(self._recorded.run, name, self._directory)

    def _renew(self) -> Iterator[None]:
        from remorapy.findings.evaluate import conclude

        digests, missing, kept_bytes = [], {}, 0
        for node in self._nodes:
            kept_bytes += node.spool_bytes
            missing[node.now.name] = NO_RECORD
            with contextlib.suppress(OSError, Problem):  # the node's row says what is wrong
                if record := self._record(node, kept_bytes <= _KEPT_BYTES):
                    digests.append(digest.Digest(condense(record)))
                    record.raw = {}  # the follower would hold on to this second copy
                    del missing[node.now.name]
            yield
        job = Job(self._directory, self._recorded, digests, missing)
        self.findings = conclude(job)["findings"] if digests else []
        self.elapsed_s = job.elapsed_s
