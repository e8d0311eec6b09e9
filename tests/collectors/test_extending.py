"""The examples of docs/extending.md, in an environment of their own."""

import importlib.util
import re
import shutil
import site
import sqlite3
import subprocess
import venv
from pathlib import Path

import h5py
import pytest

from rigs import running
from rigs import sysroots as trees
from rigs.running import BIN, ROOT, remorapy, unavailable


@pytest.fixture(scope="module")
def _environment(tmp_path_factory):
    """It sees the packages of ours, but installs into its own folder."""
    if not all(map(importlib.util.find_spec, ("pip", "setuptools"))):
        unavailable("pip and setuptools are needed to install the example")
    top = tmp_path_factory.mktemp("extension")
    venv.create(top / "venv", symlinks=True)
    (packages,) = top.glob("venv/lib/*/site-packages")
    lines = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
    (packages / "ours.pth").write_text("".join(lines))
    python = top / "venv/bin/python"
    shutil.copy(BIN / "remorapy", python.parent)
    script = (BIN / "remorapy-python").read_text().partition("\n")[2]
    (python.parent / "remorapy-python").write_text(f"#!{python}\n{script}")

    page = (ROOT / "docs/extending.md").read_text()
    trees.write(dict(re.findall(r"(?s)`([\w.]+)`:\n\n```\w+\n(.*?)```", page)), top / "example")
    options = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--quiet")
    subprocess.run([python, "-m", "pip", "install", *options, top / "example"], check=True)
    return packages


@pytest.fixture
def packages(_environment, monkeypatch):
    monkeypatch.setattr(running, "REMORAPY", str(_environment.parents[2] / "bin/remorapy"))
    return _environment


def _snmp(retransmits, connections):
    names = "Tcp: MaxConn CurrEstab RetransSegs"
    return {"proc/net/snmp": f"{names}\nTcp: -1 {connections} {retransmits}\n"}


def test_the_example_reaches_the_record_the_report_and_the_exports(packages):
    trees.write(_snmp(1000, 3))
    trees.write(_snmp(1250, 7), "later")
    script = "sleep 0.3; mv later/proc/net/snmp root/proc/net; sleep 0.3"
    result = remorapy("--sysroot", "root", "-p", 0.1, "sh", "-c", script)

    assert (result.warnings, result.node["collectors"]["tcp"]) == ([], "ok")
    assert result.job.total("tcp.retransmits") == pytest.approx(250)
    with h5py.File(result.directory / "remora.h5") as file:
        (node,) = file["nodes"].values()
        assert node["samples/tcp/tcp.connections"][0][-1] == 7
    assert "TCP segments sent again" in (result.directory / "remora_summary.html").read_text()
    assert "tcp.retransmits" in remorapy("export", "--metrics", "tcp").stdout
    assert remorapy("export", "-o", "all.sqlite").returncode == 0
    assert "tcp.connections" in "\n".join(sqlite3.connect("all.sqlite").iterdump())
    assert re.search(r"\n  tcp +ok\n", remorapy("doctor").stdout)


def test_a_broken_extension_costs_one_line(packages):
    info = packages / "broken-1.dist-info"
    entry = "[remorapy.collectors]\nbroken = no_such_module:Collector\n"
    trees.write({"METADATA": "Name: broken\nVersion: 1\n", "entry_points.txt": entry}, info)
    try:
        result = remorapy("--no-html", "touch", "ran")
        doctor = remorapy("doctor").stdout
    finally:
        shutil.rmtree(info)

    assert (result.returncode, Path("ran").exists()) == (0, True)
    (warning,) = result.warnings
    assert "no_such_module" in warning
    assert re.search(r"\n  broken +no +failed: ModuleNotFoundError", doctor)


def test_a_collector_a_finding_and_a_setting_each_take_one_file(packages):
    page = (ROOT / "docs/extending.md").read_text()
    collector, finding, setting = re.findall(r"(?s)```python\n(.*?)```", page)
    source = packages / "remorapy"
    shutil.copytree(ROOT / "remorapy", source)
    try:
        for folder in ("collectors", "templates"):
            shutil.copytree(ROOT / folder, source / folder)
        (source / "collectors/tcp.py").write_text(f"{collector}\nCOLLECTOR = Tcp\n")
        (source / "findings/rules/heat.py").write_text(finding)
        declarations = source / "settings/__init__.py"
        end = "    def __init__"
        declarations.write_text(declarations.read_text().replace(end, f"    {setting}\n{end}"))

        zone = "sys/class/thermal/thermal_zone0"
        trees.write(_snmp(0, 3) | {f"{zone}/type": "x86_pkg_temp", f"{zone}/temp": "97000"})
        result = remorapy("--sysroot", "root", "--port", "eth7", "sleep", 0.2)
        shown = remorapy("--help").stdout
    finally:
        shutil.rmtree(source)

    assert (result.warnings, result.findings) == ([], ["too-hot"])
    assert result.job.nodes[0].peak("tcp.connections") == 3
    assert result.job.run.settings["port"] == "eth7"
    assert re.search("--port NAME +the port to watch", shown)
