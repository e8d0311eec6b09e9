"""Which collectors exist, and which of them the settings select."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import remorapy.collectors
from remorapy import installation
from remorapy.settings import Settings

if TYPE_CHECKING:
    from remorapy.collect.collector import Collector

ENTRY_POINTS = "remorapy.collectors"
_BASIC = ("cpu", "memory", "processes")
OPT_IN = ("mpi_stats", "profile", "gpu_trace")  # on with the setting of the same name, only

# REMORA's modules, where ours are named differently. Its MPI modules have no collector.
_REMORA_NAMES = {
    "cpu": ("cpu", "frequency", "pressure"),
    "eth": ("ethernet",),
    "ib": ("infiniband",),
    "opa": ("infiniband",),
    "network": ("infiniband", "slingshot", "topology"),
    "nv_power": ("gpu",),
    "nv_temperature": ("gpu",),
} | dict.fromkeys(("mpi", "impi", "impi_mpip", "ompi_mpip", "mv2"), ())

Loader = Callable[[], "type[Collector]"]


def _load_builtin(name: str) -> "type[Collector]":
    collector: type[Collector] = importlib.import_module(f"remorapy.collectors.{name}").COLLECTOR
    return collector


def _may_have_plugins() -> bool:
    """importlib.metadata would cost every job 30 ms and 4 MB, so look before importing it."""
    for folder in filter(None, sys.path):
        for name in os.listdir(folder) if os.access(f"{folder}/.", os.R_OK) else ():
            path = f"{folder}/{name}/entry_points.txt"
            if name.endswith("-info") and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    if ENTRY_POINTS.encode() in file.read():
                        return True
    return False


@functools.cache
def available() -> dict[str, Loader]:
    """Every collector by name. Nothing is imported until its loader is called."""
    names = installation.modules(remorapy.collectors)
    found: dict[str, Loader] = {name: functools.partial(_load_builtin, name) for name in names}
    if _may_have_plugins():
        from importlib.metadata import entry_points

        for entry in entry_points(group=ENTRY_POINTS):
            found.setdefault(entry.name.lower(), entry.load)
    return found


def check_names(words: list[str]) -> list[str]:
    for word in words:
        if word.removeprefix("-") not in available() | _REMORA_NAMES:
            raise ValueError(f"there is no collector {word}; there are {', '.join(available())}")
    return words


def selected(settings: Settings) -> dict[str, Loader]:
    def expand(words: list[str]) -> set[str]:
        return {name for word in words for name in _REMORA_NAMES.get(word, (word,))}

    asked = [word for word in settings.collectors if word[0] != "-"]
    wanted = expand(asked) if asked else set(_BASIC if settings.mode == "BASIC" else available())
    wanted.add("marks")  # they come from the job itself, whatever is sampled
    # Leaving out `nv_power` alone must not take the whole GPU with it.
    wanted -= expand([w[1:] for w in settings.collectors if w[0] == "-" and w[1:4] != "nv_"])
    wanted = wanted - set(OPT_IN) | {name for name in OPT_IN if getattr(settings, name)}
    if not settings.gpu:
        wanted = {name for name in wanted if not name.endswith("gpu")}
    return {name: loader for name, loader in available().items() if name in wanted}
