"""Values as users type them. Each parser raises ValueError with what it expected."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from remorapy.hosts import parse_hosts, read_hostfile
from remorapy.units import parse_bytes, parse_seconds


def seconds(least: float, most: float) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        found = parse_seconds(str(value))
        if not least <= found <= most:
            raise ValueError(f"expected {least:g} to {most:g} seconds")
        return found

    return parse


def choice(meanings: Mapping[str, Any], expected: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        word = str(value).strip().lower()
        if word not in meanings:
            raise ValueError(f"expected {expected}")
        return meanings[word]

    return parse


switch = choice(
    dict.fromkeys(("1", "true", "yes", "on"), True)
    | dict.fromkeys(("0", "false", "no", "off"), False),
    "1 or 0",
)


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("expected text")
    return value.rstrip("\r\n")  # a batch script saved on Windows


def path(value: Any) -> str:
    return os.path.abspath(os.path.expanduser(text(value)))


def folder(value: Any) -> str:
    if not os.path.isdir(path(value)):
        raise ValueError("expected a directory that exists")
    return path(value)


def words(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text(word).strip() for word in value]
    return re.findall(r"[^\s,]+", text(value))


def collectors(value: Any) -> list[str]:
    from remorapy.collect.catalog import check_names

    return check_names([word.lower() for word in words(value)])


def hosts(value: Any) -> list[str]:
    return parse_hosts(" ".join(value) if isinstance(value, list) else text(value))


def hostfile(value: Any) -> list[str]:
    return read_hostfile(path(value))


def alert(value: Any) -> list[Any]:
    from remorapy.settings.alerts import parse

    return list(parse(text(value)))


def size(value: Any) -> int:
    size_bytes = parse_bytes(str(value))
    if size_bytes != parse_bytes(str(value), bare_unit=1024):
        raise ValueError("expected a size with its unit, such as 500M or 4G")
    if size_bytes > 1 << 60:
        raise ValueError("expected at most 1024P")
    return size_bytes


def kilobytes(value: Any) -> int:
    return size(f"{parse_bytes(value, bare_unit=1024)}B")


def numbers(value: Any) -> dict[str, float]:
    if not isinstance(value, dict) or any(type(v) not in (int, float) for v in value.values()):
        raise ValueError("expected a table of numbers")
    return {key.lower().replace("-", "_"): number for key, number in value.items()}


def mpi_launch(value: Any) -> str:
    word = text(value).strip().lower()
    return "off" if word in ("off", "0", "no", "false") else word if word == "auto" else text(value)
