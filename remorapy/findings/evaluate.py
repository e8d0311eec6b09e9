"""Runs the rules."""

from typing import Any

from remorapy.job.model import Job
from remorapy.job.summary import Summary


def evaluate(job: Job, summary: Summary) -> list[dict[str, Any]]:
    """The findings as the JSON summary has them, worst first."""
    return []
