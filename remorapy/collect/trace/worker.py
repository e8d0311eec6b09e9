"""The process that adds up a node's trace. Unlike the agent, it may load numpy."""

import itertools
import os
import select
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from remorapy.collect.trace import format as codes
from remorapy.collect.trace.ranges import Ranges
from remorapy.collect.trace.store import Store
from remorapy.collect.trace.totals import Totals
from remorapy.record import spool

_LOOK_EVERY_S = 0.25
_CHUNKS_AT_ONCE = 16
_NAMES_OF_THE_JOB = 50_000  # in the digests of all nodes together
_MOST_PROBLEMS = 3


class _Process:
    def __init__(self) -> None:
        self.program: str | None = None  # once it has started CUDA
        self.gpus: dict[int, str] = {}


class _Node:
    def __init__(self, inbox: str, store_path: str, node_count: int) -> None:
        self._inbox = inbox
        self._most_names = max(20, min(1000, _NAMES_OF_THE_JOB // node_count))
        self._totals = Totals()
        self.ranges = Ranges(node_count)
        self.store = Store(store_path, node_count, self._totals)
        self.processes: dict[str, _Process] = {}  # those that have not said that they exit
        self._problems: list[str] = []
        self._traced = self._lost = 0

    def take_chunks(self) -> bool:
        """Whether there were any. A chunk is named PID_TIME-NUMBER."""
        files = sorted(name for name in os.listdir(self._inbox) if "-" in name)
        for process, own in itertools.groupby(files, lambda name: name.partition("-")[0]):
            while batch := list(itertools.islice(own, _CHUNKS_AT_ONCE)):
                self._take(process, batch)
        return bool(files)

    def _read(self, files: list[str]) -> Iterator[bytes]:
        for name in files:
            with open(f"{self._inbox}/{name}", "rb") as file:
                os.unlink(file.name)
                yield file.read()

    def _take(self, process: str, files: list[str]) -> None:
        own = self.processes.setdefault(process, _Process())
        notes, parts = zip(*map(codes.parse, self._read(files)), strict=True)
        for note in itertools.chain(*notes):
            self._take_note(process, own, note)
        operations = codes.joined(parts)
        for device in np.unique(operations["device"]).tolist():
            gpu = own.gpus.get(device, f"device {device}")
            there = operations.compress(operations["device"] == device)
            self._totals.add(there, gpu, process, own.program or "")
            self.store.add(there, gpu, int(process.partition("_")[0]))
        if note.kind == codes.EXIT:
            self.ranges.close(process)
            self._totals.forget(process)
            del self.processes[process]

    def _take_note(self, process: str, own: _Process, note: codes.Note) -> None:
        if note.kind >= codes.PUSH:
            self.ranges.take(process, note)
        elif note.kind == codes.CUDA:
            own.program = note.text.decode(errors="replace")
            self._traced += 1
        elif note.kind == codes.NAME:
            self._totals.name(note.id, note.text)
        elif note.kind == codes.DEVICE:
            own.gpus[note.id] = f"GPU-{uuid.UUID(bytes=note.text)}"
        elif note.kind == codes.PROBLEM:
            problems = [*self._problems, note.text.decode(errors="replace")]
            self._problems = list(dict.fromkeys(problems))[:_MOST_PROBLEMS]
        elif note.kind == codes.LOST:
            self._lost += note.id
        else:
            self.ranges.heard(process, note.time_ns / 1e9)

    def fact(self, is_final: bool) -> dict[str, Any]:
        self.ranges.tally(time.monotonic())
        return self._totals.fact(self._most_names) | {
            "processes": self._traced,
            "unfinished": sum(own.program is not None for own in self.processes.values()),
            "lost": self._lost,
            "problems": self._problems,
            "stored": self.store.count,
            "until_s": time.monotonic(),
            "final": is_final,
        }


def _tell(node: _Node, fact: dict[str, Any] | None) -> None:
    if (marks := node.ranges.new_marks()) or fact:
        sys.stdout.buffer.write(spool.pack([marks, fact]))
        sys.stdout.flush()


def work(inbox: str, store_path: str, node_count: int) -> None:
    """Until stdin ends, with the job or with the agent. Marks and the totals go to stdout."""
    try:
        node = _Node(inbox, store_path, node_count)
        began_s = due_s = time.monotonic()
        is_news = False
        while not select.select([0], [], [], _LOOK_EVERY_S)[0]:
            is_news |= node.take_chunks()
            fact, now_s = None, time.monotonic()
            if is_news and now_s > due_s:
                # Each stays in the spool, so they get rarer: about 120 in a day.
                fact, is_news, due_s = node.fact(False), False, now_s + 2 + (now_s - began_s) / 15
            _tell(node, fact)
        node.take_chunks()
    finally:
        shutil.rmtree(inbox, ignore_errors=True)
    for process in node.processes:
        node.ranges.close(process)
    _tell(node, node.fact(True))
    node.store.close(timeout_s=0.5)
