"""Every setting, declared once. Flags, variables, config keys, help and docs follow from it."""

import functools
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from remorapy.messages import cause, say
from remorapy.units import parse_bytes, parse_seconds

MAX_CONFIG_BYTES = 1 << 20


class Setting(NamedTuple):
    parse: Callable[[Any], Any]  # raises ValueError with what it expected
    default: Any
    help: str
    flags: str = ""  # as in the help: "-p --period SECONDS"
    variables: str = ""
    default_text: str = ""
    repeatable: bool = False  # `parse` takes one item, and the value is a list
    parse_variable: Callable[[Any], Any] | None = None  # where a variable is read differently


def _setting(*fields: Any, **named: Any) -> Any:
    return Setting(*fields, **named)


def _seconds(least: float, most: float) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        seconds = parse_seconds(str(value))
        if not least <= seconds <= most:
            raise ValueError(f"expected {least:g} to {most:g} seconds")
        return seconds

    return parse


def _choice(meanings: Mapping[str, Any], expected: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        word = str(value).strip().lower()
        if word not in meanings:
            raise ValueError(f"expected {expected}")
        return meanings[word]

    return parse


_switch = _choice(
    dict.fromkeys(("1", "true", "yes", "on"), True)
    | dict.fromkeys(("0", "false", "no", "off"), False),
    "1 or 0",
)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("expected text")
    return value.rstrip("\r\n")  # a batch script saved on Windows


def _path(value: Any) -> str:
    return os.path.abspath(os.path.expanduser(_text(value)))


def _folder(value: Any) -> str:
    if not os.path.isdir(_path(value)):
        raise ValueError("expected a directory that exists")
    return _path(value)


def _words(value: Any) -> list[str]:
    if isinstance(value, list):
        return [_text(word).strip() for word in value]
    return re.findall(r"[^\s,]+", _text(value))


def _collectors(value: Any) -> list[str]:
    from remorapy.collect.catalog import check_names

    return check_names([word.lower() for word in _words(value)])


def _hosts(value: Any) -> list[str]:
    from remorapy.scheduler.hosts import parse_hosts

    return parse_hosts(" ".join(value) if isinstance(value, list) else _text(value))


def _hostfile(value: Any) -> list[str]:
    from remorapy.scheduler.hosts import read_hostfile

    return read_hostfile(_path(value))


def _alert(value: Any) -> list[Any]:
    from remorapy.alert_rule import parse

    return list(parse(_text(value)))


def _size(value: Any) -> int:
    size_bytes = parse_bytes(str(value))
    if size_bytes != parse_bytes(str(value), bare_unit=1024):
        raise ValueError("expected a size with its unit, such as 500M or 4G")
    if size_bytes > 1 << 60:
        raise ValueError("expected at most 1024P")
    return size_bytes


def _kilobytes(value: Any) -> int:
    return _size(f"{parse_bytes(value, bare_unit=1024)}B")


def _numbers(value: Any) -> dict[str, float]:
    if not isinstance(value, dict) or any(type(v) not in (int, float) for v in value.values()):
        raise ValueError("expected a table of numbers")
    return {key.lower().replace("-", "_"): number for key, number in value.items()}


class Settings:
    """The values in force. An attribute's name is also its key in a config file."""

    period: float | None = _setting(
        _seconds(0.01, 3600),
        None,
        "time between samples",
        "-p --period SECONDS",
        "REMORA_PERIOD",
        "1 s for 10 minutes, then 10 s",
    )
    output: str | None = _setting(
        _path,
        None,
        "directory for the results; gets a suffix if taken",
        "-o --output DIR",
        "REMORA_OUTPUT",
        "remora_<jobid>",
    )
    collectors: list[str] = _setting(
        _collectors,
        [],
        'what to collect: "cpu memory", or all but: "-power"',
        "--collectors LIST",
        "REMORA_MODULES",
        "all that work here",
    )
    html: bool = _setting(_switch, True, "write the HTML page", "--no-html", "REMORA_PLOT_RESULTS")
    alert: list[list[Any]] = _setting(  # the fields of each `Rule`
        _alert,
        [],
        "say when a metric crosses a value; repeatable",
        "--alert 'METRIC>VALUE'",
        default_text="none",
        repeatable=True,
    )
    min_free: int = _setting(
        _size,
        0,
        "end the job when a node has less memory left",
        "--min-free SIZE",
        "REMORA_FREEMEM",
        "off",
        parse_variable=_kilobytes,
    )
    prometheus: str | None = _setting(
        _path, None, "keep a file for node_exporter up to date", "--prometheus DIR", "", "off"
    )
    mpi_stats: bool = _setting(_switch, False, "time the job's MPI calls", "--mpi-stats")
    profile: bool = _setting(_switch, False, "rank the job's hot functions with perf", "--profile")
    gpu_trace: bool = _setting(_switch, False, "trace CUDA kernels and copies", "--gpu-trace")
    tmpdir: str | None = _setting(
        _path,
        None,
        "keep samples on local disk until the job ends",
        "--tmpdir DIR",
        "REMORA_TMPDIR",
        "the output directory",
    )
    hosts: list[str] = _setting(
        _hosts, [], "nodes to monitor over ssh", "--hosts LIST", "", "the job's nodes"
    )
    hostfile: list[str] = _setting(
        _hostfile, [], "the same, from an MPI host file", "--hostfile FILE", "", "the job's nodes"
    )
    finish_timeout: float = _setting(
        _seconds(0.1, 86400),
        30.0,
        "give up on the report after so long without progress",
        "--finish-timeout SECONDS",
    )
    sysroot: str = _setting(
        _folder, "/", "read node-wide proc/ and sys/ files below DIR", "--sysroot DIR"
    )
    mode: str = _setting(
        _choice({m.lower(): m for m in ("BASIC", "FULL", "MONITOR")}, "BASIC, FULL or MONITOR"),
        "FULL",
        "BASIC collects CPU and memory only; MONITOR also appends to monitor.txt",
        variables="REMORA_MODE",
    )
    gpu: bool = _setting(_switch, True, "monitor GPUs", variables="REMORA_GPU REMORA_CUDA")
    verbose: bool = _setting(
        _switch, False, "say what remorapy itself is doing", variables="REMORA_VERBOSE"
    )
    warning: int = _setting(
        _choice({"0": 0, "1": 1, "2": 2}, "0, 1 or 2"),
        1,
        "0 leaves the findings out of the text summary",
        variables="REMORA_WARNING",
    )
    disable: bool = _setting(_switch, False, "just run the command", variables="REMORA_DISABLE")
    mpi_launch: str = _setting(
        _text,
        "auto",
        'how to start one MPI rank a node for aggregation: "auto", "off" or a command',
        variables="REMORA_MPI_LAUNCH",
    )
    ssh: str = _setting(_text, "ssh", "the command that reaches a node", variables="REMORA_SSH")
    exclude_mounts: list[str] = _setting(
        _words,
        [],
        "mount points or file system names to leave out; wildcards work",
        variables="REMORA_EXCLUDE_MOUNTS",
        default_text="none",
    )
    thresholds: dict[str, float] = _setting(
        _numbers, {}, "a table that overrides the thresholds of findings", default_text="none"
    )

    latencies: dict[str, float] = _setting(
        _numbers,
        {},
        "a table of the CPU's latencies in cycles, for LCPI",
        default_text="Sandy Bridge",
    )

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        for name, setting in DECLARED.items():
            setattr(self, name, (values or {}).get(name, setting.default))


DECLARED = {name: value for name, value in vars(Settings).items() if isinstance(value, Setting)}


def default_text(setting: Setting) -> str:
    value = setting.default
    return setting.default_text or (f"{value:g}" if isinstance(value, int | float) else value)


def config_paths() -> list[str]:
    """The site's files and then the user's: a later one wins."""
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    site = [os.environ.get("REMORA_SITE_CONFIG") or f"{sys.prefix}/etc/remorapy.toml"]
    return ["/etc/remorapy.toml", *site, f"{home}/remorapy/config.toml"]


def _read_config(path: str) -> dict[str, Any]:
    if not os.path.exists(path):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise ValueError("larger than 1 MiB")
        return dict(tomllib.loads(text))
    except (OSError, ValueError) as error:
        say(f"ignoring {path}: {error if isinstance(error, ValueError) else cause(error)}")
        return {}


def _items(value: Any, parse: Callable[[Any], Any], source: str) -> list[Any]:
    """Of a repeatable setting. One wrong item doesn't cost the others."""
    parsed = []
    for item in value if isinstance(value, list) else [value]:
        try:
            parsed.append(parse(item))
        except ValueError as error:
            say(f"ignoring {item!r} of {source}: {error}")
    return parsed


def load(flags: Mapping[str, Any] | None = None) -> Settings:
    """A flag beats the environment, which beats the config files. A wrong value only warns."""
    offers: list[tuple[str, Callable[[Any], Any], Any, str]] = []
    for path in config_paths():
        for key, value in _read_config(path).items():
            name = key.lower().replace("-", "_")
            if name not in DECLARED:
                say(f"ignoring {key} in {path}: there is no such setting")
                continue
            parse = DECLARED[name].parse
            if DECLARED[name].repeatable:
                parse = functools.partial(_items, parse=parse, source=f"{key} in {path}")
            offers.append((name, parse, value, f"{key} = {value!r} in {path}"))
    for name, setting in DECLARED.items():
        for variable in reversed(setting.variables.split()):
            if value := os.environ.get(variable, "").strip():
                parse = setting.parse_variable or setting.parse
                offers.append((name, parse, value, f"{variable}={value}"))

    values = dict(flags or {})
    accepted: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for name, parse, value, source in offers:
        if name in values:
            continue
        try:
            parsed = parse(value)
        except ValueError as error:
            instead = sources.get(name) or f"the default ({default_text(DECLARED[name])})"
            say(f"ignoring {source}: {error}; using {instead}")
            continue
        accepted[name] = accepted.get(name, {}) | parsed if isinstance(parsed, dict) else parsed
        sources[name] = source
    return Settings(accepted | values)
