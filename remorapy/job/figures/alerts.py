"""The alerts that were raised, and what the memory guard did."""

from typing import Any

from remorapy.job.model import Job


def figures(job: Job) -> dict[str, Any]:
    found: dict[str, Any] = {"alerts": job.events("alert")}
    if unlisted := sum(node.fact("alerts_unlisted", 0) for node in job.nodes):
        found["alerts_unlisted"] = unlisted
    if fired := job.events("guard"):
        found["guard"] = fired[0]
    return found
