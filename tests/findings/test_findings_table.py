"""Thresholds, the text summary, the docs, and a rule that fails."""

import graphlib
import re
from pathlib import Path

from remorapy.findings.evaluate import load_rules
from remorapy.findings.rule import RULES, THRESHOLDS, Rule
from remorapy.report.build import build
from rigs.running import ROOT, Output, remorapy
from rigs.verdicts import GIB, MIB, SLURM, TIME_S, node, process, ranks, record


def troubled(**options):
    """Six findings, none the symptom of another."""
    values = {"memory.physical": GIB + TIME_S * 14.5 * MIB, "memory.swapped_in": 9 * MIB}
    values |= {"io.write_calls": 9000, "io.syscall_write": 9e5, "io.write": 9e5, "io.read": 0}
    crowded = node(ranks([0.5] * 16, waiting=0.5), values)
    return record(crowded, node([], {"cpu.job": 0}), **options)


def test_the_summary_shows_the_five_worst():
    directory = troubled()
    text = remorapy("report", directory).stdout or Output(directory).text
    findings = Output(directory).summary["findings"]
    order = [["critical", "warning", "note"].index(finding["severity"]) for finding in findings]
    assert order == sorted(order)
    assert len(set(order)) == 3
    assert re.findall(r"\[([a-z-]+)\]$", text, re.M) == [f["id"] for f in findings[:5]]
    assert f"{len(findings) - 5} more" in text
    assert max(len(line) for line in text.splitlines() if "Report" not in line) <= 80


def test_warning_0_leaves_findings_out_of_the_text_only():
    directory = troubled(settings={"warning": 0})
    assert "idle" not in build(directory, html=False)
    assert "idle-node" in Output(directory).findings


def test_a_site_overrides_thresholds():
    Path("site.toml").write_text(
        "[thresholds]\nMemory-Near-Limit-Share = 0\nmin_sample = 5\ncpu_efficiency_share = 65\n"
    )
    result = remorapy("--no-html", "sleep", 1.2, env={"REMORA_SITE_CONFIG": "site.toml"})
    assert result.findings == ["memory-near-limit"]
    assert [line.split(": ", 2)[2] for line in result.warnings] == [
        "there is no such key; did you mean min_samples?",
        "expected a fraction from 0 to 1",
    ]


def test_a_rule_that_raises_costs_one_line(monkeypatch, capfd):
    load_rules()
    monkeypatch.setitem(RULES, "broken", Rule(lambda case: 1 / 0, (), (), True))
    assert "[serial-job]" in build(record(node([process()])), html=False)
    line = "remorapy: skipping the rule broken: ZeroDivisionError: division by zero\n"
    assert capfd.readouterr().err == line


def test_a_job_without_any_record_still_learns_of_its_time_limit():
    ending = {"exit_code": None, "signal": 15}
    directory = record(None, request=SLURM._replace(time_limit_s=1000), ending=ending)
    assert "[time-limit]" in build(directory, html=False)


def test_symptoms_are_rules_and_none_hides_its_own_cause():
    load_rules()
    causes = graphlib.TopologicalSorter({name: rule.hides for name, rule in RULES.items()})
    assert set(causes.static_order()) == set(RULES)


def test_the_docs_list_every_rule_with_its_thresholds_and_symptoms():
    load_rules()
    page = (ROOT / "docs/findings.md").read_text()
    row = r"^\| `(\w+)` \| (\d[\d.]*) \|"
    assert {key: float(value) for key, value in re.findall(row, page, re.M)} == THRESHOLDS
    sections = dict(re.findall(r"^### ([a-z-]+)\n(.*?)(?=^#|\Z)", page, re.M | re.S))
    assert sections.keys() == RULES.keys()
    for name, rule in RULES.items():
        assert tuple(key for key, _ in re.findall(row, sections[name], re.M)) == rule.thresholds
        hides = re.findall(r"`([a-z-]+)`", sections[name].partition("Hides ")[2].partition(".")[0])
        assert sorted(hides) == sorted(rule.hides)
