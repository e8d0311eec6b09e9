"""The figures of a job, as remora_summary.json has them."""

import importlib
import os
from typing import Any

from remorapy.job import figures
from remorapy.job.model import Job

Summary = dict[str, Any]


def summarize(job: Job) -> Summary:
    """Without the findings, which are drawn from this."""
    files = sorted(os.listdir(figures.__path__[0]), key=lambda file: (file != "run.py", file))
    summary: Summary = {}
    for file in files:
        if file.endswith(".py") and file[0] != "_":
            summary |= importlib.import_module(f"{figures.__name__}.{file[:-3]}").figures(job)
    return summary
