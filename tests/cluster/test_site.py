"""Installing for a site: from a git URL, as a module, and with the example batch scripts."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from rigs.running import ROOT, Output, need, unavailable

LMOD = "/usr/share/lmod/lmod/init/bash"


@pytest.fixture(scope="module")
def prefix():
    """The last commit, installed where ordinary users can read but not write."""
    need("git")
    if not (ROOT / ".git").exists():
        unavailable("this is not a git checkout")
    with tempfile.TemporaryDirectory(prefix="remorapy $ite-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed"]
        subprocess.run([*pip, "--prefix", folder, f"git+file://{ROOT}"], check=True, umask=0o022)
        yield Path(folder)


def module_file(prefix, cluster, name):
    if not Path(LMOD).exists():
        unavailable("Lmod is not installed")
    command = [prefix / "bin/remorapy", "modulefile", *["--tcl"] * ("lua" not in name)]
    (cluster.cwd / "modules/remorapy").mkdir(parents=True)
    (cluster.cwd / "modules/remorapy" / name).write_bytes(subprocess.check_output(command))
    return f"PATH=/usr/bin:/bin; . {LMOD}; module use {cluster.cwd}/modules"


@pytest.mark.parametrize("name", ["1.lua", "1"], ids=["Lua", "Tcl"])
def test_the_module_adds_only_the_command(prefix, cluster, name):
    cluster.write("site.toml", "period = 0.25")
    script = f"""
        {module_file(prefix, cluster, name)}
        env >before; module load remorapy; env >after
        ls "${{PATH%%:*}}"
        REMORA_SITE_CONFIG=site.toml remorapy -o out bash -c 'type -t module; type -p python3'
    """
    done = cluster.run("bash", "-c", script)
    assert done.stdout.split() == ["remorapy", "function", "/usr/bin/python3"], done.stderr
    before, after = (set((cluster.cwd / f).read_text().splitlines()) for f in ("before", "after"))
    changed = {line.partition("=")[0] for line in after - before}
    assert {n for n in changed if n[0] != "_" and not n.startswith("LMOD")} == {
        "PATH",
        "LOADEDMODULES",
    }
    output = Output(cluster.cwd / "out")
    assert output.summary["complete"]
    assert output.summary["environment"]["LOADEDMODULES"] == "remorapy/1"
    assert "0.25 seconds" in output.text


def test_the_example_batch_scripts(prefix, cluster):
    cluster.write("app", '#!/bin/sh\necho "ran $SLURM_JOB_NAME"\n')
    setup = module_file(prefix, cluster, "1.lua")
    for script in ROOT.glob("slurm/*.sbatch"):
        cluster.write(script.name, script.read_text())
    done = cluster.run("bash", "-c", f"{setup}; for s in *.sbatch; do sbatch --parsable $s; done")
    results = [cluster.wait(job_id) for job_id in done.stdout.split()]
    logs = "".join(result.stdout for result in results)
    ranks = {"serial": 1, "mpi": 8, "hybrid": 4, "gpu": 4, "array": 3}
    assert {name: logs.count(f"ran {name}.sbatch") for name in ranks} == ranks
    outputs = [Output(path) for path in cluster.cwd.glob("remora_*")]
    assert [output.summary["complete"] for output in outputs] == [True] * 7
    assert sum(output.summary["request"]["array_task"] for output in outputs) == 3
