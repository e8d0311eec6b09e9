"""The figures of a job, as remora_summary.json has them."""

import importlib
import json
from typing import Any

from remorapy import installation
from remorapy.job import figures
from remorapy.job.model import Job
from remorapy.record import layout

Summary = dict[str, Any]
_ESSENTIAL = {"format", "complete", "nodes", "findings"}


def summarize(job: Job) -> Summary:
    """Without the findings, which are drawn from this."""
    summary: Summary = {}
    for name in sorted(installation.modules(figures), key=lambda name: name != "run"):
        summary |= importlib.import_module(f"{figures.__name__}.{name}").figures(job)
    return summary


def written(directory: str) -> Summary | None:
    """The one that is in an output directory, unless it is missing or damaged."""
    try:
        with open(f"{directory}/{layout.SUMMARY_JSON}", "rb") as file:
            summary = json.load(file)
    except (OSError, ValueError):
        return None
    is_whole = isinstance(summary, dict) and summary.keys() >= _ESSENTIAL
    return summary if is_whole else None
