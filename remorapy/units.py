"""Quantities as people type and read them. Inside, all are bytes, seconds, joules or fractions."""

import math
import re

_QUANTITY = r"\s*(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*([a-z]*)\s*"
PREFIXES = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmgtp", 1)
    for suffix in ("", "b", "i", "ib")
}
_SECONDS = {"": 1, "ms": 0.001, "h": 3600, "d": 86400}
_SECONDS |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1)
_SECONDS |= dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60)


def _parse(text: str, units: "dict[str, int] | dict[str, float]", expected: str) -> float:
    match = re.fullmatch(_QUANTITY, text.lower())
    if not match or match[2] not in units or not math.isfinite(float(match[1])):
        raise ValueError(f"expected {expected}")
    return float(match[1]) * units[match[2]]


def parse_bytes(text: str, bare_unit: int = 1) -> int:
    """`4G`, `4gb` and `4 GiB` all mean 4 x 1024^3, as they do to Slurm."""
    return round(_parse(text, _BYTES | {"": bare_unit}, "a size such as 500M or 4G"))


def parse_seconds(text: str) -> float:
    return _parse(text, _SECONDS, "a time such as 10, 0.5, 30s or 2m")


def number(value: float) -> str:
    """Three significant digits, and no exponent."""
    if abs(value) >= 99.95 or math.isclose(value, round(value), rel_tol=1e-6):
        return f"{value:.0f}"
    return f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"


def count(amount: float, noun: str) -> str:
    return f"{number(amount)} {noun}{'s' * (number(amount) != '1')}"


def size(value: float) -> str:
    power = min(5, int(math.log(max(abs(value), 1) / 0.9995, 1024)))
    return f"{number(value / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{number(seconds * 1000)} ms"
    if seconds < 120:
        return f"{number(seconds)} s"
    return f"{number(seconds / 60)} min" if seconds < 7200 else f"{number(seconds / 3600)} h"


def percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 or fraction == 0 else f"{fraction:.2%}"


def quantity(value: float, unit: str) -> str:
    """A value in a metric's `shown_unit`, for people."""
    if unit in ("B", "B/s"):
        return size(value) + unit[1:]
    if unit == "ratio":
        return percent(value)
    if unit == "s":
        return duration(value)
    if unit in ("count", "1/s"):
        return number(value) + "/s" * (unit == "1/s")
    prefix = max(PREFIXES, key=lambda p: PREFIXES[p] * (abs(value) >= PREFIXES[p]))
    return f"{number(value / PREFIXES[prefix])} {prefix}{unit}"
