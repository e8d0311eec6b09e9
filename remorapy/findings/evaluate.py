"""Runs the rules."""

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from remorapy.findings import rules
from remorapy.findings.case import Case
from remorapy.findings.rule import RULES, SEVERITIES, THRESHOLDS, Finding
from remorapy.job.model import Job
from remorapy.job.summary import Summary, summarize
from remorapy.messages import cause, say


@contextlib.contextmanager
def _contained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - a faulty rule must not cost the report
        say(f"skipping {what}: {cause(error)}", topic=what)


@functools.cache
def load_rules() -> None:
    """Fills `RULES` and `THRESHOLDS`."""
    for file in sorted(os.listdir(rules.__path__[0])):
        if file.endswith(".py") and file[0] not in "_.":
            with _contained(f"the rules of {file}"):
                importlib.import_module(f"{rules.__name__}.{file[:-3]}")


def _thresholds(overrides: Mapping[str, float]) -> dict[str, float]:
    table = dict(THRESHOLDS)
    for key, value in overrides.items():
        if key not in table:
            import difflib

            hint = "".join(f"; did you mean {k}?" for k in difflib.get_close_matches(key, table, 1))
            say(f"ignoring {key} in [thresholds]: there is no such threshold{hint}")
        elif not value >= 0:
            say(f"ignoring {key} = {value} in [thresholds]: expected 0 or more")
        elif key.endswith("_share") and 1 < value < float("inf"):
            say(f"ignoring {key} = {value} in [thresholds]: expected a fraction from 0 to 1")
        else:
            table[key] = value
    return table


def _entry(job: Job, name: str, finding: Finding) -> dict[str, Any]:
    metric = finding.metric if finding.metric in job.metrics else None
    return {"id": name} | finding._asdict() | {"metric": metric}


def evaluate(job: Job, summary: Summary) -> list[dict[str, Any]]:
    """The findings as the JSON summary has them, worst first."""
    load_rules()
    table = _thresholds(job.settings.thresholds)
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
