"""The docs say what the product does."""

import re
import subprocess
from pathlib import Path

import pytest
from running import ROOT, remorapy
from settings_table import table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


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
