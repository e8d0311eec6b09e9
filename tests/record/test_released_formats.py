"""Records that a released version wrote open whole. Never regenerate tests/data."""

import json
import shutil

import pytest

from rigs.running import ROOT, Output, remorapy

KEYS = (
    "exit_code",
    "complete",
    "elapsed_s",
    "cpu_s",
    "memory_peak_bytes",
    "write_bytes",
)


@pytest.mark.parametrize(
    "then",
    sorted(ROOT.glob("tests/data/format-*/*.json")),
    ids=lambda p: f"{p.parent.name}-{p.stem}",
)
def test_the_report_is_rebuilt_with_the_figures_of_then(then):
    shutil.copytree(then.with_suffix(""), "old")
    assert remorapy("report", "old").returncode == 0
    before, now = json.loads(then.read_text()), Output("old")
    assert {key: now.summary[key] for key in KEYS} == pytest.approx({k: before[k] for k in KEYS})
    assert now.node["samples"] == before["nodes"]["node1"]["samples"]
    assert [p["name"] for p in now.summary.get("phases", [])] == [
        p["name"] for p in before.get("phases", [])
    ]
