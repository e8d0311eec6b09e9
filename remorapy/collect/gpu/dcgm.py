"""The profiling fields of GPUs before Hopper, from the site's DCGM engine through `dcgmi dmon`.

While those fields are watched, the engine holds the performance counters, and a profiler that wants
them fails. So dmon runs only while a program is on the GPUs, and never once a profiler was seen.
"""

import math
import os
import re
import select
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from remorapy.collect.collector import Host
from remorapy.collect.gpu import profilers
from remorapy.collect.gpu.source import PRESUMED, Values
from remorapy.unknowns import mean_known, or_nan

if TYPE_CHECKING:
    from remorapy.collect.gpu.nvml import NvmlCard

_ASK_TIMEOUT_S = 5
_LOOK_EVERY_S = 0.2  # less than a profiler takes to start
_SCAN_EVERY_S = 10.0  # for a profiler in a process that was already on the GPU
_BLANK = 2.0**47  # DCGM's codes for "no value" begin here
# The subshell ends dmon when our end of its stdin closes, so dmon can't outlive a killed agent.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -KILL $$) >/dev/null 2>&1 & exec dcgmi "$@"'


class _Refused(Exception):
    """Why there are no profiling fields, as the summary says it."""


def _dcgmi(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["dcgmi", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ASK_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Refused("the DCGM engine does not answer") from error
    if done.returncode:
        raise _Refused(_complaint(done.stdout + done.stderr))
    return done.stdout


def _complaint(output: str) -> str:
    if "connect" in output.lower():
        return "no DCGM engine is running"
    return "dcgmi says: " + (output.strip().partition("\n")[0][:120] or "nothing")


def _entities() -> dict[tuple[str, int | None], tuple[str, str]]:
    """By GPU UUID and MIG instance: DCGM's name for it in dmon's rows, and its GPU's number."""
    pairs = re.findall(r"(?s)\| (\d+) +\| Name:.*?UUID: (\S+)", _dcgmi("discovery", "-l"))
    return {(uuid, None): (f"GPU {number}", number) for number, uuid in pairs}


def _mig_entities() -> dict[tuple[str, int | None], tuple[str, str]]:
    found: dict[tuple[str, int | None], tuple[str, str]] = {}
    uuid = gpu = ""
    for line in _dcgmi("discovery", "-c").splitlines():
        if match := re.search(r"GPU (GPU-\S+) \(EntityID: (\d+)", line):
            uuid, gpu = match.groups()
        elif match := re.search(r"-> I \d+/(\d+) .*EntityID: (\d+)", line):
            found[uuid, int(match[1])] = (f"GPU-I {match[2]}", gpu)
    return found


def _number(word: str) -> float:
    try:
        return float(word) if 0 <= float(word) < _BLANK else math.nan
    except ValueError:  # "N/A", or a number cut to fit its column
        return math.nan


def _users(cards: list["NvmlCard"]) -> set[int]:
    """PID 0 stands for those that the driver won't list."""
    found = (card.processes() for card in cards)
    return {pid for pids in found for pid in ((0,) if pids is None else pids)}


class Dcgm:
    def __init__(self, host: Host, fields: Mapping[int, str]) -> None:
        self._host, self._fields = host, fields
        self.problem: str | None = None  # once set, dmon is not started again
        if not shutil.which("dcgmi"):
            self.problem = "this GPU needs DCGM for them, and dcgmi is not installed"
        self._cards: list[NvmlCard] = []
        self._names: dict[str, str] = {}  # DCGM's for each of the cards, by UUID
        self._columns: list[int] = []
        self._rows: dict[str, list[list[float]]] = {}  # since the last reading, by DCGM's name
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()
        self._was_used = False

    def read(self, cards: list["NvmlCard"]) -> dict[str, Values]:
        """By UUID: the means since the last reading."""
        with self._lock:
            rows, self._rows = self._rows, {}
        if self.problem and not self._columns:
            return {}
        used = bool(_users(cards))
        idle, self._was_used = not (used or self._was_used or self.problem), used
        values = {card.uuid: self._means(rows, card, idle) for card in cards}
        if cards != self._cards:
            self.close()
            self._cards = cards
        running = self._thread and self._thread.is_alive()
        if (
            cards
            and (used or not self._columns)
            and not (running or self.problem or self._host.stopping)
        ):
            self._stop.clear()
            self._thread = threading.Thread(target=self._run, args=(cards,), daemon=True)
            self._thread.start()
        return values

    def _means(self, rows: dict[str, list[list[float]]], card: "NvmlCard", idle: bool) -> Values:
        values = dict.fromkeys(self._fields.values(), math.nan)
        own = rows.get(self._names.get(card.uuid, ""), [])
        for column, field in enumerate(self._columns):
            # Nothing runs on a GPU without a process, unless one came and went unseen.
            numbers = [0.0] if idle and not own else [row[column] for row in own]
            values[self._fields[field]] = or_nan(mean_known(numbers))
        return values | {PRESUMED: not own}

    def _run(self, cards: list["NvmlCard"]) -> None:
        try:
            if any(card.uuid not in self._names for card in cards):
                self._discover(cards)
            if users := _users(cards):
                self._yield_to(profilers.named(self._host, users))
                self._yield_to(profilers.running(self._host, users))
                self._watch(cards, users)
        except _Refused as refusal:
            self.problem = str(refusal)

    def _discover(self, cards: list["NvmlCard"]) -> None:
        """DCGM numbers all the node's GPUs, and in an order of its own."""
        entities = _entities()
        if any(card.mig_id is not None for card in cards):
            entities |= _mig_entities()
        try:
            found = {card.uuid: entities[card.gpu_uuid, card.mig_id] for card in cards}
        except KeyError as error:
            raise _Refused("the DCGM engine does not know this GPU") from error
        if not self._columns:  # one unsupported field would fail the whole request
            table = _dcgmi("profile", "-l", "-i", found[cards[0].uuid][1])
            self._columns = [field for field in self._fields if f"| {field} " in table]
        if not self._columns:
            raise _Refused("DCGM can't profile this GPU")
        self._names |= {uuid: name for uuid, (name, _) in found.items()}

    def _yield_to(self, profiler: str | None) -> None:
        if profiler:
            raise _Refused(f"DCGM's counters were left to the job's profiler ({profiler})")

    def _watch(self, cards: list["NvmlCard"], users: set[int]) -> None:
        names = sorted({self._names[card.uuid] for card in cards})
        entities = ",".join(name.replace("GPU-I ", "i:").replace("GPU ", "") for name in names)
        delay_ms = round(1000 * min(max(self._host.settings.period or 1, 0.1), 1))
        options = ["-e", ",".join(map(str, self._columns)), "-i", entities, "-d", str(delay_ms)]
        with subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "sh", "dmon", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as dmon:
            assert dmon.stdout
            try:
                self._follow(dmon.stdout.fileno(), cards, users)
            finally:
                dmon.kill()

    def _follow(self, fd: int, cards: list["NvmlCard"], users: set[int]) -> None:
        pending, last_said = b"", ""
        scan_due_s = time.monotonic() + _SCAN_EVERY_S
        while users and not self._stop.is_set():
            if select.select([fd], [], [], _LOOK_EVERY_S)[0]:
                if not (data := os.read(fd, 1 << 16)):
                    raise _Refused(_complaint(last_said))
                *lines, pending = (pending + data).split(b"\n")
                for line in (line.decode(errors="replace") for line in lines):
                    if not self._take(line.split()) and line.strip():
                        last_said = line
            before, users = users, _users(cards)
            if users - before or time.monotonic() >= scan_due_s:
                scan_due_s = time.monotonic() + _SCAN_EVERY_S
                self._yield_to(profilers.running(self._host, users))

    def _take(self, words: list[str]) -> bool:
        """Whether the line was a row such as `GPU 0  0.998  N/A`."""
        name = " ".join(words[:2])
        if name not in self._names.values() or len(words) != 2 + len(self._columns):
            return False
        with self._lock:
            self._rows.setdefault(name, []).append([_number(word) for word in words[2:]])
        return True

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(2 * _LOOK_EVERY_S)
