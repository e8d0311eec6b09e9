"""The whole path, with a real MPI program."""

import re
import sys

import h5py

from rigs.running import ROOT, remorapy


def test_an_mpi_program_gets_every_output():
    result = remorapy("mpiexec", "-n", 2, sys.executable, ROOT / "slurm/heat.py", 3)

    assert (result.returncode, result.warnings) == (0, [])
    assert "steps on 2 ranks" in result.stdout
    assert "REMORAPY" not in result.stdout
    assert result.stderr.endswith(result.text)
    assert result.summary["complete"]
    assert result.summary["aggregation"] == "local"
    ranks = {row["rank"] for row in result.job.nodes[0].table("processes")}
    assert {0, 1} <= ranks
    assert (result.directory / "remora_summary.html").stat().st_size > 1000
    assert not list(result.directory.glob("nodes/*.spool"))
    with h5py.File(result.directory / "remora.h5") as file:
        (node,) = file["nodes"].values()
        cpu_ns = node["samples/cpu/cpu.job"][0]
        assert len(cpu_ns) == len(node["samples/cpu/time_s"]) >= 4
        assert abs(cpu_ns[-1] / 1e9 - result.summary["cpu_s"]) < 1e-6


def test_launcher_and_agent_load_no_heavy_library_while_the_job_runs():
    """Each of these has a compiled part, which shows among a process's mappings."""
    script = "sleep 0.5; cat /proc/$PPID/maps $(pgrep -P $PPID | sed 's,.*,/proc/&/maps,')"
    maps = remorapy("-p", 0.1, "sh", "-c", script).stdout
    assert len(re.findall(r"r-xp.*msgpack", maps)) == 2
    assert re.findall("numpy|h5py|markupsafe|mpi4py", maps) == []
