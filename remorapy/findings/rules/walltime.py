"""The time limit: too short, or far too long."""

from remorapy.findings import wording
from remorapy.findings.case import Case
from remorapy.findings.rule import Finding, rule
from remorapy.units import duration, percent


def _used_s(case: Case) -> float:
    return case.job.elapsed_s + (case.request.elapsed_before_s or 0.0)


@rule("time-limit", needs_samples=False)
def time_limit(case: Case, *, time_near_limit_share: float = 0.95) -> Finding | None:
    limit_s, used_s = case.request.time_limit_s, _used_s(case)
    if not limit_s:
        return None
    if case.summary["cause"] == "time limit":
        message = f"The job was stopped at its time limit of {duration(limit_s)}."
        advice = f"Try {wording.time_option(case, 2 * limit_s)}, or restart from checkpoints."
        return Finding("critical", message, advice)
    # A job that ran on past its limit had it raised, or the site is lenient.
    if case.summary["cause"] or not time_near_limit_share * limit_s <= used_s <= limit_s:
        return None
    message = f"The job used {percent(used_s / limit_s)} of its time limit of {duration(limit_s)}."
    advice = f"A slower run would be killed. Use {wording.time_option(case, 1.25 * limit_s)}."
    return Finding("warning", message, advice)


@rule("time-overrequested")
def time_overrequested(
    case: Case,
    *,
    time_used_share: float = 0.25,
    time_spare_s: float = 1200,
    time_margin: float = 1.5,
) -> Finding | None:
    limit_s, used_s = case.request.time_limit_s, _used_s(case)
    if not limit_s or not case.shows_the_need or used_s >= time_used_share * limit_s:
        return None
    enough_s = max(time_margin * used_s, used_s + 240)  # nodes and file systems have slow days
    if limit_s - enough_s < time_spare_s:
        return None
    message = f"The job took {duration(used_s)} of the {duration(limit_s)} that it asked for."
    advice = (
        f"Unless the script goes on, {wording.time_option(case, enough_s)} is enough, "
        "and may start sooner."
    )
    return Finding("note", message, advice)
