"""Which of the node's GPUs are the job's. docs/gpus.md has the rules."""

import math
import os
from collections.abc import Sequence
from typing import Any

from remorapy.collect.collector import Host
from remorapy.collect.gpu.source import Card, Source
from remorapy.collect.processes.process import read_environment, variable
from remorapy.record.run import MARKER


def listed(cards: Sequence[Card], value: str) -> list[Card]:
    """As CUDA reads its variable: indices or the beginnings of UUIDs, up to the first bad one."""
    found: list[Card] = []
    for word in (word.strip().lower() for word in value.split(",")):
        if word.isdecimal():
            matches = [card for card in cards if card.index == int(word)]
        else:
            matches = [
                card
                for card in cards
                for name in (card.uuid, card.facts.get("parent_uuid", ""))
                if len(word) > 4 and name.lower().startswith(word)
            ]
        if not matches:
            break
        found += matches
    return [card for card in cards if card in found]


def _is_ambiguous(host: Host, source: Source, value: str) -> bool:
    """Among different models CUDA counts the fastest first, by a guess that it keeps to itself."""
    by_cuda = source.variables[0] == "CUDA_VISIBLE_DEVICES" and value.strip()[:1].isdecimal()
    mixed = len({card.facts["name"] for card in source.cards}) > 1
    return by_cuda and mixed and host.variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"


def _allocated(host: Host, source: Source) -> Sequence[Card] | None:
    """None if nothing says which GPUs the job was given."""
    request = host.run.request
    value = next((v for v in map(host.variable, source.variables) if v is not None), None)
    if request.scheduler and source.confined and "MIG-" not in (value or ""):
        return source.cards  # the variable may count GPUs that the device cgroup hides
    if value and not request.scheduler and _is_ambiguous(host, source, value):
        return None
    if value is not None:
        return listed(source.cards, value)
    return [] if request.scheduler == "slurm" and not request.whole_nodes else None


def _exists(pid: int) -> bool:
    try:
        os.getsid(pid)  # unlike /proc, which may be mounted to hide other users
    except ProcessLookupError:
        return False
    return pid > 0


class Claim:
    """What ties one GPU to the job."""

    def __init__(self, card: Card, allocated: bool, presumed: bool) -> None:
        self.card = card
        self.memory_bytes = math.nan  # of the job's processes
        self._before_bytes: float | None = None
        self._allocated = allocated
        self._presumed = presumed  # the job's, until somebody else is seen on it
        self._used = self._shared = False
        self._own: set[int] = set()
        self._others: set[int] = set()
        self._earlier: set[int] | None = None  # on it since before the job

    def update(self, host: Host, job: set[int]) -> None:
        memory = self.card.processes()
        if memory is None:
            self.memory_bytes = math.nan
            return
        pids = set(memory)
        self._earlier = pids if self._earlier is None else self._earlier & pids
        self._own = pids & (self._own | job)
        # The newest of the job's processes are not in `job` yet.
        self._own |= {
            pid
            for pid in pids - self._own - self._others
            if variable(read_environment(pid), MARKER) == host.run.id
        }
        # In a container the driver may give the host's PIDs. A new one is taken for the job's.
        nameless = {pid for pid in pids - self._own - self._earlier if not _exists(pid)}
        others = pids - self._own - nameless
        self._shared |= bool(others & self._others)  # once may be a process that we saw too early
        self._others = others
        self._used |= bool(self._own) or (bool(nameless) and self._presumed and not others)
        self.memory_bytes = math.nan if nameless else sum(memory[pid] for pid in self._own)

    def note_memory(self, used_bytes: float) -> None:
        """What was on a GPU that the job was not given, such as a desktop, is not the job's."""
        if self._before_bytes is None and not math.isnan(used_bytes):
            self._before_bytes = 0.0 if self._allocated or self._used else used_bytes

    @property
    def holds(self) -> bool:
        taken = self._shared or bool(self._others)
        return self._allocated or self._used or (self._presumed and not taken)

    def facts(self) -> dict[str, Any]:
        card = self.card
        return card.facts | {
            "instance": card.instance,
            "uuid": card.uuid,
            "allocated": self._allocated,
            "shared": self._shared,
            "memory_before_bytes": self._before_bytes,
        }


class Claims:
    def __init__(self, host: Host, source: Source) -> None:
        self._host = host
        allocated = _allocated(host, source)
        self._claims = [
            Claim(card, card in (allocated or ()), allocated is None) for card in source.cards
        ]

    def update(self) -> list[Claim]:
        """Those that hold now."""
        job = self._host.job.pids()
        for claim in self._claims:
            claim.update(self._host, job)
        return [claim for claim in self._claims if claim.holds]
