"""`remorapy.load` and `remorapy export`."""

import csv
import io
import json
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from remorapy import load
from remorapy.export import perfetto
from remorapy.export.selection import Selection
from remorapy.messages import Problem
from remorapy.report.build import build
from rigs import records
from rigs.running import REMORAPY, python, remorapy, wait_until

FORMATS = ("csv", "text", "sqlite", "perfetto")
NASTY = '=cmd|"a,b"; 100%s\n\udcff'


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    directory = tmp_path_factory.mktemp("real") / "out"
    code = """
        import remorapy, time
        remorapy.mark("'); DROP TABLE phases; --")
        with remorapy.phase("inner"):
            while time.process_time() < 0.6: pass
        """
    remorapy("-p", 0.1, "-o", directory, "--no-html", *python(code))
    return directory, json.loads((directory / "remora_summary.json").read_text())


def generated(reduced=True):
    time_s = records.sample_times(30)
    run = records.write_run("job", ["a", "b"], 30.0, request=records.Request(job_id="77"))
    for level, name in enumerate("ab", 1):
        values = {"cpu.job": level, "memory.physical": 123456789012 + time_s}
        values[f"disk.read:{NASTY}"] = 512
        values["gpu.util:0"] = np.where(time_s < 10, np.nan, 0.5)
        records.write_node(run, name, time_s, values, end="stopped" if reduced else None)
    if reduced:
        build("job", html=False)


def export(directory, kind, *options):
    result = remorapy("export", directory, "--format", kind, "-o", f"out.{kind}", *options)
    assert (result.returncode, result.stderr) == (0, "")
    return f"out.{kind}"


def test_load_gives_the_summary_and_series_that_add_up_to_it(real):
    run = load(real[0])
    cpu, cores = run.series("cpu.job"), run.series("cpu.core")
    assert run.summary == real[1]
    assert run.totals["cpu_s"] == approx(cpu.values @ cpu.span_s) == approx(0.6, abs=0.3)
    assert (cpu.unit, cpu.scope, cpu.instances) == ("cores", "job", {})
    assert len(cores.instances) == os.cpu_count()
    cpu.values[:] = -1
    assert run.series("cpu.job").values.min() >= 0


def test_csv_adds_up_to_the_summary(real):
    rows = list(csv.DictReader(io.StringIO(remorapy("export", real[0]).stdout)))
    cpu_s = sum(float(r["value"]) * float(r["span_s"]) for r in rows if r["metric"] == "cpu.job")
    assert cpu_s == approx(real[1]["cpu_s"], rel=1e-4)
    assert {row["metric"] for row in rows} == set(load(real[0]).metrics)


def test_text_has_a_column_for_each_series(real):
    (path,) = Path(export(real[0], "text")).glob("CPU/cpu_*.txt")
    names, table = path.read_text().splitlines()[0].split(), np.loadtxt(path)
    cpu = load(real[0]).series("cpu.job")
    assert table[:, 0] == approx(cpu.time_s, abs=1e-3)
    assert table[:, names.index("cpu.job[cores]")] == approx(cpu.values, rel=1e-6)


def test_sqlite_has_samples_and_figures(real):
    query = sqlite3.connect(export(real[0], "sqlite")).execute
    summed = query("SELECT sum(value * span_s) FROM samples WHERE metric = 'cpu.job'").fetchone()
    assert summed == approx(query("SELECT cpu_s FROM job").fetchone()) == (real[1]["cpu_s"],)
    assert query("SELECT name FROM phases").fetchall() == [(p["name"],) for p in real[1]["phases"]]
    assert query("SELECT count(*) FROM processes WHERE cpu_s > 0.2").fetchone() == (1,)


def counter(events, name):
    own = [event for event in events if event["ph"] == "C" and event["name"] == name]
    return np.array([(event["ts"] / 1e6, *event["args"].values()) for event in own]).T


def test_the_trace_has_counters_and_phases_on_tracks_of_their_own(real):
    events = json.loads(Path(export(real[0], "perfetto")).read_text())["traceEvents"]
    time_s, cores = counter(events, "cpu.job")
    assert np.diff(time_s) @ cores[:-1] == approx(real[1]["cpu_s"], rel=0.02)
    slices = {event["name"]: event for event in events if event["ph"] == "X"}
    for phase in real[1]["phases"]:
        assert slices[phase["name"]]["dur"] == approx(phase["elapsed_s"] * 1e6, abs=2)
    assert len({event["tid"] for event in slices.values()}) == 3


def test_a_large_trace_is_thinned_with_its_peak(monkeypatch):
    time_s = records.sample_times(3000, 1)
    held = np.random.default_rng(0).integers(1000, size=len(time_s)) + 10**6 * (time_s == 1234)
    records.write_node(records.write_run("job", ["a"], 3000.0), "a", time_s, {"memory.swap": held})
    monkeypatch.setattr(perfetto, "_MOST_POINTS", 100)
    perfetto.write(Selection(load("job")), "trace")
    time_s, values = counter(json.loads(Path("trace").read_text())["traceEvents"], "memory.swap")
    assert len(values) <= 100
    assert (time_s[values.argmax()], values.max()) == (1234, held.max())


def test_names_stay_text_and_unknown_is_not_zero():
    generated()
    shown = '=cmd|"a,b"; 100%s\\n\\xff'
    with open(export("job", "csv"), newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["instance"] for row in rows} == {"", "0", f"'{shown}"}
    assert [row["value"] for row in rows if row["metric"] == "gpu.util"] == ["0.5"] * 42
    assert "123456789042" in [row["value"] for row in rows]
    query = sqlite3.connect(export("job", "sqlite")).execute
    assert query("SELECT count(*) FROM samples").fetchone() == (len(rows),)
    folder = export("job", "text")
    assert np.loadtxt(f"{folder}/DISK/disk_b.txt").shape == (30, 2)
    assert np.isnan(np.loadtxt(f"{folder}/GPU/gpu_b.txt")[:10, 1]).all()
    assert json.dumps(f"disk.read:{shown}") in Path(export("job", "perfetto")).read_text()


def test_nodes_and_metrics_can_be_chosen_and_a_wrong_name_is_told():
    generated()
    lines = remorapy("export", 77, "--nodes", "b", "--metrics", "CPU, *.util").stdout.splitlines()
    assert {tuple(n.split(",")[:2]) for n in lines[1:]} == {("b", "cpu.job"), ("b", "gpu.util")}
    assert "its topics are cpu, disk" in remorapy("export", "--metrics", "cup").stderr
    assert "no node c; it ran on a,b" in remorapy("export", "--nodes", "c").stderr
    run = load(77)
    assert run.series("cpu.job", "b").values == approx(2)
    with pytest.raises(Problem, match="name one of the run's nodes, a,b"):
        run.series("cpu.job")
    with pytest.raises(Problem, match=r"no metric cpu\.jbo; it has cpu\.job"):
        run.series("cpu.jbo", "a")


def contents(directory):
    return {
        path: path.stat().st_mtime_ns for path in [Path(directory), *Path(directory).rglob("*")]
    }


@pytest.mark.parametrize("reduced", [True, False], ids=["finished", "killed"])
def test_a_moved_run_is_read_and_left_untouched(reduced):
    generated(reduced)
    shutil.move("job", "moved ?#%")
    before = contents("moved ?#%")
    assert load("moved ?#%").totals["cpu_s"] == approx(90)
    assert load("moved ?#%").totals["complete"] == reduced
    for kind in FORMATS[1:]:
        assert remorapy("export", "moved ?#%", "--format", kind).returncode == 0
    assert contents("moved ?#%") == before
    assert len(list(Path().glob("moved*"))) == 4


def test_a_running_job_can_be_read():
    script = "remorapy mark waiting; cat"
    command = [REMORAPY, "-p", "0.1", "-o", "out", "--no-html", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        wait_until(lambda: any(b"waiting" in p.read_bytes() for p in Path("out").glob("*/*.spool")))
        run = wait_until(lambda: (run := load("out")).phases and run)
        assert (run.totals["complete"], run.phases[0]["name"]) == (False, "waiting")
        assert "cpu.job" in remorapy("export", "out").stdout
        assert not list(Path("out").glob("*/*.h5"))
    assert load("out").totals["complete"]


@pytest.mark.parametrize("kind", FORMATS)
def test_nothing_is_overwritten_unasked(kind):
    generated()
    precious = Path("out/notes" if kind == "text" else "out")
    precious.parent.mkdir(exist_ok=True)
    precious.write_text("precious")
    result = remorapy("export", "job", "--format", kind, "-o", "out")
    assert (result.returncode, "--force" in result.stderr) == (1, True)
    assert precious.read_text() == "precious"
    assert remorapy("export", "job", "--format", kind, "-o", "out", "--force").returncode == 0
    assert (precious.read_bytes() == b"precious") == (kind == "text")


def test_what_is_wrong_with_a_directory_is_named():
    def complaint(directory):
        result = remorapy("export", directory, "-o", "out.sqlite")
        (line,) = result.stderr.splitlines()
        assert result.returncode == 1
        return line

    generated()
    os.mkdir("empty")
    assert "no directory nowhere" in complaint("nowhere")
    assert "is not remorapy's output" in complaint("empty")
    os.truncate("job/nodes/a.h5", 5000)
    assert "a.h5 is damaged" in complaint("job")
    assert sqlite3.connect("out.sqlite").execute("SELECT min(node) FROM series").fetchone() == (
        "b",
    )
    os.unlink("out.sqlite")
    os.unlink("job/nodes/b.h5")
    assert "a.h5 is damaged" in complaint("job")
    assert not list(Path().glob("*out.sqlite*"))
    with pytest.raises(Problem, match=r"b\.h5 is missing"):
        load("job").series("cpu.job", "b")
    Path("job/nodes/run").write_bytes(b"remorapy spool 99\n")
    assert "format 99, from a newer remorapy" in complaint("job")


def test_a_forced_text_export_leaves_nothing_of_the_earlier_one_and_all_else():
    remorapy("--no-html", "-o", "job", "sleep", 0.1)
    remorapy("export", "job", "--format", "text", "-o", "out")
    Path("out/MEMORY/memory_notes.txt").write_text("mine")
    assert len(list(Path("out").glob("MEMORY/*"))) == 2
    remorapy("export", "job", "--format", "text", "-o", "out", "--force", "--metrics", "cpu")
    names = [path.name for path in Path("out").glob("*/*") if path.parent.name != "CPU"]
    assert (names, len(list(Path("out").glob("CPU/*")))) == (["memory_notes.txt"], 1)


def test_an_ending_that_promises_another_format_is_refused():
    result = remorapy("export", "-o", "table.XLSX")
    assert (result.returncode, "no .xlsx format" in result.stderr) == (2, True)


def test_a_series_read_alone_equals_that_read_with_all_others(cluster):
    directory = cluster.job("remorapy --no-html -p 0.2 srun sleep 1", "--mem=300M").directory
    whole = load(directory)
    for node in whole.nodes:
        for name, samples in whole.samples(node, whole.metrics).items():
            alone = load(directory).series(name, node)
            np.testing.assert_array_equal(alone.values, samples.combined(), name)
