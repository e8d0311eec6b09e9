"""Runs the rules."""

import contextlib
import functools
import importlib
import math
from collections.abc import Iterator
from typing import Any

from remorapy import installation
from remorapy.findings import rules
from remorapy.findings.case import Case
from remorapy.findings.rule import RULES, SEVERITIES, THRESHOLDS, Finding
from remorapy.job.model import Job
from remorapy.job.summary import Summary, summarize
from remorapy.messages import cause, say
from remorapy.settings import overridden


@contextlib.contextmanager
def _contained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - a faulty rule must not cost the report
        say(f"skipping {what}: {cause(error)}", topic=what)


@functools.cache
def load_rules() -> None:
    """Fills `RULES` and `THRESHOLDS`."""
    for name in installation.modules(rules):
        with _contained(f"the rules of {name}.py"):
            importlib.import_module(f"{rules.__name__}.{name}")


def _expected(key: str, value: float) -> str | None:
    if key.endswith("_share") and 1 < value < math.inf:
        return "a fraction from 0 to 1"
    return None if value >= 0 else "0 or more"


def _thresholds(job: Job) -> dict[str, float]:
    load_rules()
    return overridden("thresholds", THRESHOLDS, job.settings.thresholds, _expected)


def is_judged(job: Job, summary: Summary) -> bool:
    """Whether there are enough samples for the lack of a finding to mean something."""
    return bool(Case(job, summary, _thresholds(job)).nodes)


def _entry(job: Job, name: str, finding: Finding) -> dict[str, Any]:
    metric = finding.metric if finding.metric in job.metrics else None
    return {"id": name} | finding._asdict() | {"metric": metric}


def evaluate(job: Job, summary: Summary) -> list[dict[str, Any]]:
    """The findings as the JSON summary has them, worst first."""
    table = _thresholds(job)
    case = Case(job, summary, table)
    found: dict[str, Finding] = {}
    for name, rule in RULES.items():
        with _contained(f"the rule {name}"):
            if rule.needs_samples and not case.nodes:
                continue
            if finding := rule.check(case, **{key: table[key] for key in rule.thresholds}):
                found[name] = finding
    hidden = {
        symptom
        for name, finding in found.items()
        for symptom in found.keys() & RULES[name].hides
        if finding.severity == "critical" or found[symptom].severity != "critical"
    }
    worst_first = sorted(found, key=lambda name: (SEVERITIES.index(found[name].severity), name))
    return [_entry(job, name, found[name]) for name in worst_first if name not in hidden]


def conclude(job: Job) -> Summary:
    """Figures and findings."""
    summary = summarize(job)
    return summary | {"findings": evaluate(job, summary)}
