"""The figures of a job, as remora_summary.json has them."""

import importlib
import json
from typing import Any

from remorapy import installation
from remorapy.job import figures
from remorapy.job.model import Job
from remorapy.record import layout

Summary = dict[str, Any]


def summarize(job: Job) -> Summary:
    """Without the findings, which are drawn from this."""
    summary: Summary = {}
    for name in sorted(installation.modules(figures), key=lambda name: name != "run"):
        summary |= importlib.import_module(f"{figures.__name__}.{name}").figures(job)
    return summary


def fullness(summary: Summary) -> tuple[bool, int]:
    """Of two summaries of one run, the fuller has the greater."""
    return summary["complete"], sum(node["samples"] for node in summary["nodes"].values())


def written(directory: str) -> Summary | None:
    """The one that is in an output directory, unless it is missing or damaged."""
    try:
        with open(f"{directory}/{layout.SUMMARY_JSON}", "rb") as file:
            summary: Summary = json.load(file)
        fullness(summary)
        is_whole = isinstance(summary["format"], int) and isinstance(summary["findings"], list)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return summary if is_whole else None
