"""The alerts that were raised, and what the memory guard did."""

from typing import Any

from remorapy.job.model import Job

GUARD_CAUSE = "memory guard"


def _events(job: Job, kind: str) -> list[dict[str, Any]]:
    events = [
        {"node": node.name} | {key: value for key, value in event.items() if key != "kind"}
        for node in job.nodes
        for event in node.events
        if event["kind"] == kind
    ]
    return sorted(events, key=lambda event: event["time_s"])


def figures(job: Job) -> dict[str, Any]:
    found: dict[str, Any] = {"alerts": _events(job, "alert")}
    if unlisted := sum(node.fact("alerts_unlisted", 0) for node in job.nodes):
        found["alerts_unlisted"] = unlisted
    if fired := _events(job, "guard"):
        found["guard"] = fired[0]
        if (job.total("memory.oom_kills") or 0) < 0.5:  # else the kernel was faster
            found |= {"cause": GUARD_CAUSE, "cause_nodes": [event["node"] for event in fired]}
    return found
