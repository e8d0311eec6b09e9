"""All collectors of a node, and the spool that they fill."""

import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from remorapy import __version__
from remorapy.agent.lanes import Lane, Step
from remorapy.agent.probe import Probe
from remorapy.collect import catalog
from remorapy.collect.collector import Host
from remorapy.messages import cause
from remorapy.record import layout, spool
from remorapy.record.run import Run

if TYPE_CHECKING:
    from remorapy.agent.watch.guard import Guard

_HUNG_AFTER_S = 10.0
_LAST_SAMPLE_S = 2.0
_SPOOL = "spool"


class Sampler:
    def __init__(
        self, name: str, run: Run, warn: Callable[[str, str], None], shout: Callable[..., None]
    ) -> None:
        self.shout = shout  # every agent of the run, this one too, gets it in `hear`
        self._writer = spool.Writer()
        self._writer.add("node", name, run.to_dict())
        self._facts: dict[str, Any] = {}
        self.host = Host(name, run, self._record, warn)
        self._writer.add("zero", self.host.zero_s)
        self.host.note(hostname=os.uname().nodename, kernel=os.uname().release, version=__version__)
        self.directory: str | None = None  # where the spool is
        self.probes: list[Probe] = []
        self._statuses: dict[str, str] = {}
        self._lanes: list[Lane] = []
        self._guard: Guard | None = None
        self._flushing = threading.Lock()
        self._noting = threading.Lock()
        self._clock_is_set = False

    def _record(self, *entry: Any) -> None:
        if entry[0] == "facts":
            self._facts |= entry[1]
        self._writer.add(*entry)

    def start(self, on_first_sample: Callable[[], None]) -> None:
        for name, load in catalog.selected(self.host.settings).items():
            try:
                self.probes.append(Probe(name, load(), self.host, self._writer, self._set_status))
            except Exception as error:  # noqa: BLE001 - another package's code
                self._set_status(name, f"failed: {cause(error)}")
                self.host.warn(
                    f"collector {name}", f"can't load the {name} collector: {cause(error)}"
                )
        watching = self._start_watchers()

        def announce() -> bool:
            on_first_sample()
            return True

        steps = [Step(p.name, p.sample) for p in self.probes if not p.kind.own_thread]
        steps += [Step(_SPOOL, self._flush), Step("announce", announce)]
        self._lanes = [Lane(self.host, steps), *watching]
        self._lanes += [
            Lane(self.host, [Step(p.name, p.sample)]) for p in self.probes if p.kind.own_thread
        ]

    def _start_watchers(self) -> list[Lane]:
        """What acts on the readings. A default run imports none of it."""
        settings = self.host.settings
        if not (
            settings.alert or settings.min_free or settings.prometheus or settings.mode == "MONITOR"
        ):
            return []
        from remorapy.agent.watch import watchers

        self._guard, lanes = watchers.start(self.host, self.probes, self._facts, self.shout)
        return lanes

    def _set_status(self, name: str, status: str) -> None:
        with self._noting:
            self._statuses[name] = status
            self.host.note(collectors=dict(self._statuses))

    def _create_spool(self) -> None:
        run = self.host.run
        *preferred, last_resort = layout.work_directories(run)
        for directory in (*preferred, last_resort):
            try:
                if directory != run.directory:
                    os.makedirs(os.path.dirname(directory), exist_ok=True)
                    os.mkdir(directory, 0o700)  # local scratch is shared with other users
                    os.mkdir(f"{directory}/{layout.NODES}")
                self._writer.create(layout.node_file(directory, self.host.name, "spool"))
            except OSError as error:
                if directory == last_resort:
                    raise
                if directory != run.directory:
                    self.host.warn(
                        "tmpdir", f"can't use the tmpdir on {self.host.name}: {cause(error)}"
                    )
            else:
                self.directory = directory
                return

    def _flush(self) -> None:
        job = self.host.job
        self.host.note(processes_seen=job.seen > 0, accounts_exact=job.exact)
        with self._flushing:
            try:
                if not self._writer.is_open:
                    self._create_spool()
                self._writer.flush()
            except OSError as error:
                where = self.directory or self.host.run.directory
                self.host.warn("output", f"can't write to {where}: {error.strerror}")

    def set_clock(self, elapsed_s: float) -> None:
        """A message may have been delayed, never hastened, so the earliest estimate is the best."""
        zero_s = time.monotonic() - elapsed_s
        if not self._clock_is_set or zero_s < self.host.zero_s - 0.005:
            self._clock_is_set = True
            self.host.zero_s = zero_s
            self._writer.add("zero", zero_s)
            self.host.job.began(elapsed_s)
            for lane in self._lanes:
                lane.wake()

    def hear(self, *words: object) -> None:
        """What an agent shouted."""
        if self._guard:
            self._guard.hear(*words)

    def watch(self, hung_after_s: float = _HUNG_AFTER_S) -> None:
        for lane in list(self._lanes):
            if relief := lane.split_if_stuck():
                self._lanes.append(relief)
            if step := lane.stuck_step(hung_after_s):
                self._report_hung(step.name)

    def _report_hung(self, name: str) -> None:
        if name == _SPOOL:
            self.host.warn(
                "output", f"writing to {self.host.run.directory} hangs on {self.host.name}"
            )
        elif name not in (probe.name for probe in self.probes):
            self.host.warn(name, f"{name} hangs on {self.host.name}")
        else:
            self._set_status(name, "it hung")
            text = f"the {name} collector hangs on {self.host.name}; going on without it"
            self.host.warn(f"collector {name}", text)

    def stop(self, reason: str) -> None:
        """Take the last sample, and close the record. Returns within a few seconds."""
        if self._guard:
            self._guard.stop()
        self.host.stopping = True
        self.host.job.expire()
        deadline_s = time.monotonic() + _LAST_SAMPLE_S
        for lane in self._lanes:
            lane.wake()
        while time.monotonic() < deadline_s:
            busy = [
                n for n in self._lanes if n.thread.is_alive() and not n.stuck_step(_LAST_SAMPLE_S)
            ]
            if not busy:
                break
            busy[0].thread.join(0.05)
            self.watch()
        self.watch(hung_after_s=_LAST_SAMPLE_S / 2)
        if self._writer.dropped_samples:
            self.host.note(dropped_samples=self._writer.dropped_samples)
        self._writer.add("end", reason)
        last_flush = threading.Thread(target=self._flush, daemon=True)
        last_flush.start()
        last_flush.join(_LAST_SAMPLE_S)
