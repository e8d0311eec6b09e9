"""The temperature of each CPU socket."""

import math

from remorapy.collect.collector import Collector, Host, Metric, Readings, Unavailable
from remorapy.collect.files import Files
from remorapy.collect.hwmon import CRAY, chips, first_number, sensors

_ZONES = "sys/class/thermal"
# The best first. AMD's Tctl is a control value, which on some models carries an offset.
_LABELS = ("Package id", "Physical id", "Tdie", "Tctl", "temp1")
_PLAUSIBLE_C = (1, 150)


def _hwmon(files: Files) -> list[str]:
    paths = []
    for _, folder in chips(files, "coretemp", "k10temp", "zenpower"):
        found = sensors(files, folder, "temp")
        paths += [p for start in _LABELS for text, p in found.items() if text.startswith(start)][:1]
    return paths


def _zones(files: Files) -> list[str]:
    """On Grace every zone is an `acpitz`, and a socket's hottest point is called TJMax."""
    zones = [f"{_ZONES}/{name}" for name in files.names(_ZONES) if name.startswith("thermal_zone")]
    return [
        f"{zone}/temp"
        for zone in zones
        if files.text(f"{zone}/type").lower().startswith(("cpu", "x86_pkg"))
        or "TJMax" in files.text(f"{zone}/device/description")
    ]


class Temperature(Collector):
    metrics = (
        Metric(
            "temperature.cpu",
            "C",
            "gauge",
            "node",
            "CPU temperature",
            "Near its limit, mostly 90 to 100 C, a CPU slows itself down.",
            per="socket",
            combine="max",
        ),
    )
    every_s = 5.0  # a reading may interrupt a CPU

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        files = host.files
        cray = [f"{CRAY}/{n}" for n in files.names(CRAY) if n[:3] == "cpu" and n[-5:] == "_temp"]
        self._paths = cray or _hwmon(files) or _zones(files)
        self._scale = 1.0 if cray else 0.001
        if not self._paths:
            raise Unavailable("the node shows no sensor of CPU temperature")
        if all(files.read(path) is None for path in self._paths):
            remedy = f"let users read /{self._paths[0]}"
            raise Unavailable("the sensors can't be read", present=True, remedy=remedy)

    def read(self) -> Readings:
        least, most = _PLAUSIBLE_C
        values = ((first_number(self.host.files.read(p)) or 0) * self._scale for p in self._paths)
        return {
            f"temperature.cpu:{socket}": value if least <= value <= most else math.nan
            for socket, value in enumerate(values)
        }


COLLECTOR = Temperature
