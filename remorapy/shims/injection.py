"""The variables that load the shims which the user asked for."""

import importlib
import os

from remorapy.messages import cause, say
from remorapy.settings import DECLARED, Settings

_SHIMS = ("mpi_stats", "gpu_trace")  # each is a setting, and a module here with `variables`


def variables(settings: Settings, command: list[str]) -> dict[str, str]:
    """A shim that can't work costs one line."""
    found: dict[str, str] = {}
    for name in _SHIMS:
        if getattr(settings, name):
            try:
                shim = importlib.import_module(f"remorapy.shims.{name}")
                found |= shim.variables(command, {**os.environ, **found})
            except Exception as error:  # noqa: BLE001 - whatever it is, the job must run
                say(f"running without {DECLARED[name].flags}: {cause(error)}")
                setattr(settings, name, False)
    return found
