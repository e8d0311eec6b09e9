"""remorapy: wrap an HPC job, monitor its nodes, and learn what to change."""

import os

from remorapy.marks import mark, phase

TYPE_CHECKING = False  # users' programs import this file, so it doesn't even import `typing`
if TYPE_CHECKING:
    from remorapy.results import Results

__version__ = "0.1.0"
__all__ = ["load", "mark", "phase"]


def load(run: "str | int | os.PathLike[str] | None" = None) -> "Results":
    """The totals, findings and series of a run: its directory, its job id, or the newest here.

    Writes nothing. Raises `remorapy.messages.Problem`, with the cause, if it can't be read.
    """
    from remorapy.results import Results

    return Results(os.fspath(run) if isinstance(run, os.PathLike) else run)
