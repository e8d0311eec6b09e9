"""`--prometheus DIR`: the node's present values, in a file for node_exporter to serve."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from remorapy.agent.watch.meters import Meter, Value
from remorapy.collect.collector import Host, Metric
from remorapy.collect.processes.process import read_stat
from remorapy.messages import printable
from remorapy.record import layout

_WRITER = "# Written by remorapy on {} as process "
_UNITS = {"B": "bytes", "s": "seconds", "J": "joules", "W": "watts", "Hz": "hertz", "C": "celsius"}
_UNITS |= {"count": "", "1": ""}
_DCGM_SCALES = {"B": 1 / 2**20, "Hz": 1e-6, "J": 1e3}  # MiB, MHz and mJ
_FIRST_PROFILING_ID = 1000  # shares are ratios from here on, and percentages below
_XID_ID = 230  # the code of the last error, where ours is a count
_RESERVED_LABELS = ("job", "instance", "hostname", "hpc_job", "run")

Labels = dict[str, str]


def _word(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")


def _name(metric: Metric) -> str:
    """By Prometheus's conventions: base units, named at the end."""
    unit, per, _ = metric.unit.partition("/s")
    return _word(f"remora {metric.name} {_UNITS.get(unit, unit)} {'per second' * bool(per)}")


def _gpu_labels(host: Host, instance: str, card: Mapping[str, Any]) -> Labels:
    """dcgm-exporter's. Its label for the node was `Hostname` until 2026."""
    index, _, mig = instance.partition(".")
    minor = card.get("minor")  # its number on the node; `index` counts only the job's GPUs
    return {
        "gpu": index if minor is None else str(minor),
        "device": "" if minor is None else f"nvidia{minor}",
        "pci_bus_id": card.get("pci_bus_id") or "",
        "UUID": card.get("parent_uuid") or card.get("uuid", ""),
        "modelName": card.get("name", ""),
        "Hostname": printable(host.name),
    } | ({"GPU_I_ID": mig} if mig else {})


class _Families(dict[str, Any]):
    """What prometheus_client takes for a registry."""

    def add(self, name: str, kind: str, about: str, labels: Labels, value: float) -> None:
        if name not in self:
            from prometheus_client.metrics_core import Metric as Family

            self[name] = Family(name, about, kind)
        self[name].add_sample(name + "_total" * (kind == "counter"), labels, value)

    def collect(self) -> Iterable[Any]:
        return self.values()


class Textfile:
    def __init__(
        self, host: Host, folder: str, meters: list[Meter], facts: Mapping[str, Any]
    ) -> None:
        self._host = host
        self._folder = folder
        self._meters = meters
        self._facts = facts
        run, node = host.run, printable(host.name)
        job_id = printable(run.request.job_id or "")
        self._path = f"{folder}/remora_{_word(f'{job_id} {node} {run.id}')}.prom"
        # Prometheus sets `job` itself. `run` tells apart two commands of one job on a node.
        self._labels = {"hpc_job": job_id or run.id, "run": run.id, "hostname": node}
        self._names: dict[str, tuple[str, str]] = {}
        self._writer = _WRITER.format(printable(os.uname().nodename))
        self._header = ""

    def update(self) -> None:
        if self._host.stopping:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(self._path)
            return
        try:
            if not self._header:
                self._prepare()
            with layout.replacing(self._path) as temporary, open(temporary, "xb") as file:
                os.fchmod(file.fileno(), 0o644)  # node_exporter runs as another user
                file.write(self._header.encode() + self._render())
        except OSError as error:
            where = f"{self._folder} on {self._host.name}"
            self._host.warn("--prometheus", f"can't write to {where}: {error.strerror}")
            with contextlib.suppress(OSError):  # old values would pass for present ones
                os.unlink(self._path)

    def _prepare(self) -> None:
        os.makedirs(self._folder, exist_ok=True)
        for name in os.listdir(self._folder):
            if re.fullmatch(r"remora_\w+\.prom", name):
                with contextlib.suppress(OSError, ValueError):
                    self._remove_if_abandoned(f"{self._folder}/{name}")
        own = read_stat(os.getpid())
        assert own
        self._header = f"{self._writer}{own.pid} {own.started_ticks} {_pid_namespace()}\n"

    def _remove_if_abandoned(self, path: str) -> None:
        """An agent that was killed could not remove its file, whose values would stay forever."""
        if os.lstat(path).st_uid != os.getuid():
            return
        with open(path, encoding="utf-8") as file:
            line = file.readline(1024)
        if line.startswith(self._writer):
            pid, started_ticks, namespace = map(int, line.removeprefix(self._writer).split())
            stat = read_stat(pid)
            lives = stat and stat.started_ticks == started_ticks and not stat.zombie
            if namespace == _pid_namespace() and not lives:
                os.unlink(path)

    def _render(self) -> bytes:
        from prometheus_client.exposition import generate_latest

        families = _Families()
        about = "When this file was written"
        families.add("remora_updated_timestamp_seconds", "gauge", about, self._labels, time.time())
        cards = {card["instance"]: card for card in self._facts.get("gpus", ())}
        for meter in self._meters:
            for value in meter.values():
                self._add(families, value, cards.get(value.instance, {}))
        return generate_latest(families)

    def _add(self, families: _Families, value: Value, card: Mapping[str, Any]) -> None:
        metric, instance, _, level = value
        if metric.name not in self._names:
            label = _word(metric.per)
            is_usable = label[:1].isalpha() and label not in _RESERVED_LABELS
            self._names[metric.name] = _name(metric), label if is_usable else "name"
        name, label = self._names[metric.name]
        labels = self._labels
        if metric.name.startswith("gpu."):
            labels = labels | _gpu_labels(self._host, instance, card)
        elif instance:
            labels = labels | {label: printable(instance)}

        if metric.dcgm_name and metric.dcgm_id != _XID_ID:
            is_percent = metric.unit == "ratio" and metric.dcgm_id < _FIRST_PROFILING_ID
            level *= 100 if is_percent else _DCGM_SCALES.get(metric.unit, 1)
            # As a counter, the library would add "_total" to the name.
            kind = "gauge" if metric.kind == "gauge" else "unknown"
            families.add(metric.dcgm_name, kind, metric.title, labels, round(level, 9))
        else:
            about = metric.title + " (whole node)" * (metric.scope == "node" and not card)
            families.add(name, metric.kind, about, labels, round(level, 9))


def _pid_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino
