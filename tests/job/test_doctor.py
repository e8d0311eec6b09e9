"""`remorapy doctor`."""

import os
import re
from pathlib import Path

from remorapy.collect import catalog
from rigs import sysroots as trees
from rigs.running import remorapy


def _entries(text):
    """By name: the state, and what follows it."""
    found = re.findall(r"(?m)^  (\S+) +(ok|partly|no|absent|off|hung)\b(.*(?:\n {10}.*)*)", text)
    return {name: (state, " ".join(detail.split())) for name, state, detail in found}


def test_this_machine():
    result = remorapy("doctor")

    entries = _entries(result.stdout)
    assert (result.returncode, result.stderr, os.listdir()) == (0, "", [])
    assert entries.keys() == {*catalog.available(), "Scheduler", "MPI"}
    assert {entries[name][0] for name in ("cpu", "memory", "processes", "MPI")} == {"ok"}
    assert "MPI" in entries["MPI"][1]


def test_causes_remedies_settings_and_a_source_that_hangs():
    trees.write(trees.SCRATCH | trees.osc_for_users(0) | trees.cray(energy=5))
    trees.write(trees.port(port_xmit_data="N/A (no PMA)") | {"proc/self/mountstats": None})
    os.mkfifo("root/proc/self/mountstats")
    trees.write({"remorapy/config.toml": "period = 5\nperoid = 1\n"}, ".config")
    Path("nodes").write_text("c1\nc1\nc2\n")
    env = {"REMORA_MODULES": "-numa", "REMORA_MPI_LAUNCH": "off", "REMORA_SSH": "no-such-ssh"}
    env |= {"PBS_JOBID": "12.head", "PBS_NODEFILE": "nodes"}
    result = remorapy("doctor", "--sysroot", "root", env=env)

    entries = _entries(result.stdout)
    states = {"lustre": "partly", "infiniband": "no", "nfs": "hung", "numa": "off", "dvs": "absent"}
    assert {name: entries[name][0] for name in states} == states
    assert "could let users read /sys/kernel/debug/lustre." in entries["lustre"][1]
    assert entries["power"] == ("ok", "Cray pm_counters: whole node")
    assert "pbs job 12 on c[1-2], but no-such-ssh is not" in entries["Scheduler"][1]
    assert entries["MPI"][0] == "off"
    assert re.search(r"found +\S+/remorapy/config.toml\n", result.stdout)
    assert "period = 5" in result.stdout
    assert "peroid" in result.warnings[0]
    assert all(len(line) <= 80 for line in result.stdout.splitlines() if os.getcwd() not in line)


def test_a_sysroot_that_does_not_exist():
    result = remorapy("doctor", "--sysroot", "nowhere")
    assert (result.returncode, result.stdout) == (1, "")
    assert "expected a directory that exists" in result.stderr
