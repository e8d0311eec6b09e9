"""Every setting, declared once. Flags, variables, config keys, help and docs follow from it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from remorapy.messages import say
from remorapy.settings import values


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


class Settings:
    """The values in force. An attribute's name is also its key in a config file."""

    period: float | None = _setting(
        values.seconds(0.01, 3600),
        None,
        "time between samples",
        "-p --period SECONDS",
        "REMORA_PERIOD",
        "1 s for 10 minutes, then 10 s",
    )
    output: str | None = _setting(
        values.path,
        None,
        "directory for the results; gets a suffix if taken",
        "-o --output DIR",
        "REMORA_OUTPUT",
        "remora_<jobid>",
    )
    collectors: list[str] = _setting(
        values.collectors,
        [],
        'what to collect: "cpu memory", or all but: "-power"',
        "--collectors LIST",
        "REMORA_MODULES",
        "all that work here",
    )
    html: bool = _setting(
        values.switch, True, "write the HTML page", "--no-html", "REMORA_PLOT_RESULTS"
    )
    alert: list[list[Any]] = _setting(  # the fields of each `Rule`
        values.alert,
        [],
        "say when a metric crosses a value; repeatable",
        "--alert 'METRIC>VALUE'",
        default_text="none",
        repeatable=True,
    )
    min_free: int = _setting(
        values.size,
        0,
        "end the job when a node has less memory left",
        "--min-free SIZE",
        "REMORA_FREEMEM",
        "off",
        parse_variable=values.kilobytes,
    )
    prometheus: str | None = _setting(
        values.path, None, "keep a file for node_exporter up to date", "--prometheus DIR", "", "off"
    )
    mpi_stats: bool = _setting(values.switch, False, "time the job's MPI calls", "--mpi-stats")
    profile: bool = _setting(
        values.switch, False, "rank the job's hot functions with perf", "--profile"
    )
    gpu_trace: bool = _setting(values.switch, False, "trace CUDA kernels and copies", "--gpu-trace")
    tmpdir: str | None = _setting(
        values.path,
        None,
        "keep samples on local disk until the job ends",
        "--tmpdir DIR",
        "REMORA_TMPDIR",
        "the output directory",
    )
    hosts: list[str] = _setting(
        values.hosts, [], "nodes to monitor over ssh", "--hosts LIST", "", "the job's nodes"
    )
    hostfile: list[str] = _setting(
        values.hostfile,
        [],
        "the same, from an MPI host file",
        "--hostfile FILE",
        "",
        "the job's nodes",
    )
    finish_timeout: float = _setting(
        values.seconds(0.1, 86400),
        30.0,
        "give up on the report after so long without progress",
        "--finish-timeout SECONDS",
    )
    sysroot: str = _setting(
        values.folder, "/", "read node-wide proc/ and sys/ files below DIR", "--sysroot DIR"
    )
    mode: str = _setting(
        values.choice(
            {m.lower(): m for m in ("BASIC", "FULL", "MONITOR")}, "BASIC, FULL or MONITOR"
        ),
        "FULL",
        "BASIC collects CPU and memory only; MONITOR also appends to monitor.txt",
        variables="REMORA_MODE",
    )
    gpu: bool = _setting(values.switch, True, "monitor GPUs", variables="REMORA_GPU REMORA_CUDA")
    verbose: bool = _setting(
        values.switch, False, "say what remorapy itself is doing", variables="REMORA_VERBOSE"
    )
    warning: int = _setting(
        values.choice({"0": 0, "1": 1, "2": 2}, "0, 1 or 2"),
        1,
        "0 leaves the findings out of the text summary",
        variables="REMORA_WARNING",
    )
    disable: bool = _setting(
        values.switch, False, "just run the command", variables="REMORA_DISABLE"
    )
    mpi_launch: str = _setting(
        values.mpi_launch,
        "auto",
        'how to start one MPI rank a node for aggregation: "auto", "off" or a command',
        variables="REMORA_MPI_LAUNCH",
    )
    ssh: str = _setting(
        values.text, "ssh", "the command that reaches a node", variables="REMORA_SSH"
    )
    exclude_mounts: list[str] = _setting(
        values.words,
        [],
        "mount points or file system names to leave out; wildcards work",
        variables="REMORA_EXCLUDE_MOUNTS",
        default_text="none",
    )
    thresholds: dict[str, float] = _setting(
        values.numbers, {}, "a table that overrides the thresholds of findings", default_text="none"
    )

    latencies: dict[str, float] = _setting(
        values.numbers,
        {},
        "a table of the CPU's latencies in cycles, for LCPI",
        default_text="Sandy Bridge",
    )

    def __init__(self, chosen: Mapping[str, Any] | None = None) -> None:
        for name, setting in DECLARED.items():
            setattr(self, name, (chosen or {}).get(name, setting.default))


DECLARED = {name: value for name, value in vars(Settings).items() if isinstance(value, Setting)}


def default_text(setting: Setting) -> str:
    value = setting.default
    return setting.default_text or (f"{value:g}" if isinstance(value, int | float) else value)


def overridden(
    name: str,
    defaults: Mapping[str, float],
    overrides: Mapping[str, float],
    expected: Callable[[str, float], str | None],
) -> dict[str, float]:
    """A table such as [thresholds]. `expected` says what a wrong value should have been."""
    table = dict(defaults)
    for key, value in overrides.items():
        if key not in table:
            import difflib

            nearest = difflib.get_close_matches(key, table, 1, cutoff=0)[0]
            say(f"ignoring {key} in [{name}]: there is no such key; did you mean {nearest}?")
        elif wanted := expected(key, value):
            say(f"ignoring {key} = {value} in [{name}]: expected {wanted}")
        else:
            table[key] = value
    return table
