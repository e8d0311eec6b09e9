"""The docs say what the product does."""

import re
import subprocess
from pathlib import Path

import pytest
from settings_table import table

from rigs.running import ROOT, remorapy

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [text for kind, text in found if kind == language]


def test_the_table_of_settings_is_current():
    assert table() in (ROOT / "docs/settings.md").read_text()


def test_links_lead_somewhere_and_the_readme_has_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


def test_the_commands_of_the_usage_page_run():
    (script,) = blocks(ROOT / "docs/usage.md", "sh")
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True)
    assert (done.stdout + done.stderr).count("REMORAPY SUMMARY") == 3


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "toml")], ids=lambda p: p.name)
def test_the_config_files_shown_are_accepted(page):
    for config in blocks(page, "toml"):
        if "[project" not in config:
            Path("site.toml").write_text(config)
            result = remorapy("--no-html", "true", env={"REMORA_SITE_CONFIG": "site.toml"})
            assert [line for line in result.warnings if "ignoring" in line] == []


def test_every_command_line_shown_runs_in_a_job(cluster):
    """But for synopses, and `attach`, which needs another job to be running."""
    shown = [block for page in PAGES for kind in ("", "bash") for block in blocks(page, kind)]
    lines = sorted(set(re.findall(r"^(?:\w+=\w+ )?remorapy [^:\n]*$", "".join(shown), re.M)))
    lines = [line for line in lines if "[" not in line and " attach " not in line]
    assert len(lines) > 12
    script = "\n".join(f"({line}\n) </dev/null || echo FAILED {n}" for n, line in enumerate(lines))
    script = script.replace("| less", "| cat").replace("/var/lib/prometheus/node-exporter", ".")
    cluster.write("app", "#!/bin/sh\nsleep 0.1\n")
    earlier = "for d in remora_7306879 DIR before after; do remorapy -o $d ./app; done"
    log = cluster.job(f"{earlier}\n{script}\necho END", "-N1", "-n2", "--mem=1500M").stdout
    assert [lines[int(n)] for n in re.findall(r"^FAILED (\d+)", log, re.M)] == []
    assert log.endswith("END\n")


def test_the_source_files_that_are_named_exist():
    tops = [ROOT, ROOT / "remorapy"]
    for page in PAGES:
        for name in re.findall(r"`([a-z_]+/[a-z0-9_/.*-]*(?:/|\.py|\.j2|\.c))`", page.read_text()):
            if name != "nodes/":
                assert any(any(top.glob(name.rstrip("/"))) for top in tops), f"{page.name}: {name}"
