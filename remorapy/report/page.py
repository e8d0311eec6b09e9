"""The HTML page."""

import html
import json

from remorapy.job.model import Job
from remorapy.job.summary import Summary


def render(job: Job, summary: Summary) -> str:
    return f"<!doctype html><pre>{html.escape(json.dumps(summary, indent=1))}</pre>"
