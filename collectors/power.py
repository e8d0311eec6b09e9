"""Power: the one source that covers most of the node, so that nothing is counted twice."""

import math
from typing import NamedTuple

from remorapy.collect.collector import Collector, Host, Readings, Unavailable, family
from remorapy.collect.files import Files
from remorapy.collect.hwmon import CRAY, chips, first_number, sensors

_POWERCAP = "sys/class/powercap"
_MOST_W = 30_000  # more than any node draws
_MOST_PART_W = 10_000
_RAPL_LONGEST_PERIOD_S = 240  # a busy socket passes half of its counter's range in 260 s
_SLOW_METER_MS = 10_000
_WHOLE_NODE = "For the whole node or its sockets, whichever job ran there."
_PARTS = "These are within the node's power, and don't add up to it."
_energy = family("power", "J", "counter", "node", per="part", max_rate=_MOST_PART_W)
_meter = family("power", "W", "gauge", "node", per="part")


class _Source(NamedTuple):
    name: str
    covers: str
    has_gpus: bool
    paths: dict[str, str]  # by key; instances of one metric never overlap
    scale: float = 1e-6  # to J or W


def _cray(files: Files) -> _Source:
    paths = {"power.energy:node": f"{CRAY}/energy"}
    for name in files.names(CRAY):
        part = name.removesuffix("_energy")
        # A numbered CPU, where there is one, is within `cpu`.
        if part in ("cpu", "memory") or (part != name and part.startswith("accel")):
            paths[f"power.parts:{part}"] = f"{CRAY}/{name}"
    return _Source("Cray pm_counters", "whole node", True, paths, 1.0)


def _rapl(files: Files) -> _Source:
    """`core` and `uncore` are within their package, `dram` is not. The mmio zones are copies."""
    zones = [f"{_POWERCAP}/{n}" for n in files.names(_POWERCAP) if n.startswith("intel-rapl:")]
    names = {zone: files.text(f"{zone}/name") for zone in zones}
    paths = {}
    for zone, name in names.items():
        if name == "dram":
            name += names.get(zone.rpartition(":")[0], "").removeprefix("package")
        if name.startswith(("package", "dram")):
            key = f"power.energy:{name}"
            paths[key if key not in paths else key + zone.rpartition("rapl")[2]] = (
                f"{zone}/energy_uj"
            )
    covers = "CPUs and memory" if "dram" in names.values() else "CPUs"
    return _Source("RAPL", covers, False, paths)


def _amd(files: Files) -> _Source:
    paths = {}
    for number, (name, folder) in enumerate(chips(files, "amd_energy", "amd_hsmp_hwmon")):
        if name == "amd_hsmp_hwmon":
            paths[f"power.meter:socket {number}"] = f"{folder}/power1_input"
            continue
        counters = sensors(files, folder, "energy").items()
        paths = {f"power.energy:{n[1:]}": path for n, path in counters if n.startswith("Esocket")}
        break
    return _Source("hwmon", "CPUs", False, paths)


def _meters(files: Files) -> tuple[_Source, bool]:
    """ACPI's meters, and whether they follow the load closely."""
    folders = [folder for _, folder in chips(files, "power_meter")]
    labels = {f"{f}/power1_average": files.text(f"{f}/power1_oem_info") for f in folders}

    def level(metric: str, *names: str) -> dict[str, str]:
        starts = tuple(f"{name} Power Socket" for name in names)
        return {f"{metric}:{text}": p for p, text in labels.items() if text.startswith(starts)}

    # On Grace a module holds the GPU and Grace, and Grace holds the CPU and SysIO rails.
    if modules := level("power.meter", "Module"):
        paths = modules | level("power.meter_parts", "Grace")
        return _Source("Grace meters", "CPUs, memory and GPUs", True, paths), True
    if sockets := level("power.meter", "Grace"):
        paths = sockets | level("power.meter_parts", "CPU", "SysIO")
        return _Source("Grace meters", "CPUs and memory", False, paths), True

    # Nothing says whether several meters overlap, so the highest stands alone. Some only read 0.
    watts = {folder: w for folder in folders if (w := files.number(f"{folder}/power1_average"))}
    if not watts:
        return _Source("ACPI meter", "", True, {}), False
    folder = max(watts, key=lambda folder: watts[folder])
    covers = "whole node" if len(watts) == 1 else f"the highest of {len(watts)} meters"
    window_ms = files.number(f"{folder}/power1_average_interval") or 0
    if is_slow := window_ms > _SLOW_METER_MS:
        covers += f", as {window_ms / 1000:.0f} s means"
    paths = {"power.meter:node": f"{folder}/power1_average"}
    return _Source("ACPI meter", covers, True, paths), not is_slow and len(watts) == 1


class Power(Collector):
    metrics = (
        _energy("energy", "Power", _WHOLE_NODE),
        _energy("parts", "Power of the node's parts", _PARTS),
        _meter("meter", "Power at the meter", _WHOLE_NODE),
        _meter("meter_parts", "Power of the rails", _PARTS),
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        files = host.files
        (meters, are_quick), rapl = _meters(files), _rapl(files)
        sees_wraps = (host.settings.period or 0) <= _RAPL_LONGEST_PERIOD_S
        sources = [_cray(files), *[meters] * are_quick, *[rapl] * sees_wraps, _amd(files), meters]
        source = next((source for source in sources if self._is_readable(source)), None)
        if not source:
            raise self._why_not(sources, rapl)
        self._source = source
        self.status = f"{source.name}: {source.covers}"
        if source is rapl:
            ranges = {
                k: files.number(p[:-9] + "max_energy_range_uj") for k, p in rapl.paths.items()
            }
            self.wraps = {key: most * rapl.scale for key, most in ranges.items() if most}
        elif source is meters or source.scale == 1:
            self.every_s = 0.5  # a meter may ask the BMC; Cray's counters move ten times a second
        host.note(
            power={"source": source.name, "covers": source.covers, "has_gpus": source.has_gpus}
        )

    def _is_readable(self, source: _Source) -> bool:
        """Half of the sockets would pass for all of them, so each file of the total must open."""
        totals = [path for key, path in source.paths.items() if "parts:" not in key]
        return bool(totals) and all(self.host.files.read(path) is not None for path in totals)

    def _why_not(self, sources: list[_Source], rapl: _Source) -> Unavailable:
        if self._is_readable(rapl):
            reason = f"RAPL needs a period of at most {_RAPL_LONGEST_PERIOD_S} s"
            return Unavailable(reason, present=True)
        for source in (rapl, *sources):
            path = next(iter(source.paths.values()), "")
            if path and self.host.files.exists(path):
                pattern = f"{_POWERCAP}/intel-rapl:*/energy_uj" if source is rapl else path
                reason = f"this user can't read the energy counters ({source.name})"
                return Unavailable(reason, present=True, remedy=f"let users read /{pattern}")
        return Unavailable("the node has no power meter and no energy counter")

    def read(self) -> Readings:
        readings: Readings = {}
        for key, path in self._source.paths.items():
            raw = first_number(self.host.files.read(path))
            value = math.nan if raw is None or raw < 0 else raw * self._source.scale
            is_absurd = key.startswith("power.meter") and not 0 < value < _MOST_W
            readings[key] = math.nan if is_absurd else value
        return readings


COLLECTOR = Power
