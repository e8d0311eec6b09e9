"""Marks from real programs, and the figures of phases on known records."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from remorapy import load
from rigs import records
from rigs.running import MIB, python, remorapy


def by_name(result):
    return {phase["name"]: phase for phase in result.summary["phases"]}


def test_outside_a_job_marks_do_nothing_and_import_next_to_nothing():
    code = """
        import os, sys
        before = set(sys.modules)
        import remorapy
        remorapy.mark("a")
        with remorapy.phase("b"):
            print(sorted(set(sys.modules) - before))
        """
    done = subprocess.run(python(code), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("['remorapy', 'remorapy.marks']\n", "")
    result = remorapy("mark", "a")
    assert (result.returncode, result.stdout, result.stderr, os.listdir()) == (0, "", "", [])


@pytest.mark.parametrize("options", [[], ["--collectors=-marks"]], ids=["agent", "directory"])
def test_phases_have_the_time_and_cpu_that_the_program_measured(options):
    code = """
        import json, remorapy, subprocess, time
        def now(): return time.monotonic(), time.process_time()
        subprocess.run(["remorapy", "mark", "set", "up"])
        remorapy.mark("busy")
        times = [now()]
        held = b"x" * (200 << 20)
        while time.monotonic() < times[0][0] + 1.5: pass
        del held
        remorapy.mark("rest")
        times.append(now())
        time.sleep(0.5)
        with remorapy.phase("inner"):
            time.sleep(1)
        remorapy.mark("end")
        print(json.dumps([*times, now()]))
        """
    result = remorapy("-p", 0.1, *options, *python(code))

    phases = by_name(result)
    assert list(phases) == ["set up", "busy", "rest", "inner", "end"]
    measured = np.diff(json.loads(result.stdout), axis=0)
    for name, (wall_s, cpu_s) in zip(("busy", "rest"), measured, strict=True):
        assert phases[name]["elapsed_s"] == approx(wall_s, abs=0.15)
        assert phases[name]["cpu_s"] == approx(cpu_s, abs=0.15)
    assert 200 * MIB < phases["busy"]["memory_peak_bytes"] <= result.summary["memory_peak_bytes"]
    assert phases["inner"]["memory_peak_bytes"] < 100 * MIB
    assert phases["end"]["spans"][0][1] == approx(result.summary["elapsed_s"], abs=1e-5)
    assert bool(list(result.directory.glob("nodes/*.marks"))) == bool(options)
    assert not list(Path("/dev/shm").glob(f"remora_{result.job.run.id}*"))


def test_a_block_ends_when_its_process_is_killed_and_a_last_mark_survives():
    code = """
        import os, remorapy
        with remorapy.phase("doomed"):
            remorapy.mark("last words")
            os.kill(os.getpid(), 9)
        """
    result = remorapy("-p", 0.1, "sh", "-c", '"$@"; sleep 2', "sh", *python(code))

    phases = by_name(result)
    assert phases["doomed"]["elapsed_s"] < phases["last words"]["elapsed_s"] - 1


def test_any_name_and_a_decorator_are_harmless():
    code = """
        import remorapy
        @remorapy.phase("decorated")
        def twice(number): return 2 * number
        print(twice(number=21), twice.__name__)
        """
    script = 'remorapy mark build -O3; remorapy mark; remorapy mark -- -h; "$@"'
    result = remorapy("--no-html", "sh", "-ec", script, "sh", *python(code))
    assert (result.returncode, result.stdout) == (0, "42 twice\n")
    assert list(by_name(result)) == ["build -O3", "(unnamed)", "-h", "decorated"]


def test_a_tight_loop_is_timed_but_leaves_a_small_record():
    code = """
        import remorapy, time
        began_s = time.monotonic()
        for _ in range(50_000):
            remorapy.mark("even")
            with remorapy.phase("block"):
                remorapy.mark("odd")
        print(time.monotonic() - began_s)
        for _ in range(50_000):
            remorapy.mark("same")
        time.sleep(0.5)
        """
    result = remorapy("-p", 0.1, *python(code))

    phases = by_name(result)
    loop_s = phases["even"]["elapsed_s"] + phases["odd"]["elapsed_s"]
    assert loop_s == approx(float(result.stdout), abs=0.1)
    assert 0 < phases["block"]["elapsed_s"] < loop_s
    assert (phases["block"]["cpu_s"], phases["block"]["spans"]) == (None, [])
    assert len(phases["same"]["spans"]) == 1
    assert len(result.job.nodes[0].events) < 5000


def test_ranks_that_pass_the_same_marks_at_different_times_give_one_span_each():
    code = """
        import os, remorapy, time
        for rank in range(1, 40):
            if not os.fork():
                time.sleep(rank / 100)
                for name in "abc":
                    remorapy.mark(name)
                    time.sleep(0.05)
                os._exit(0)
        for _ in range(1, 40): os.wait()
        """
    phases = remorapy(*python(code)).summary["phases"]
    assert [(p["name"], len(p["spans"])) for p in phases] == [("a", 1), ("b", 1), ("c", 1)]


def test_any_name_stays_text_and_the_summary_stays_short():
    code = r"""
        import remorapy, time
        class Broken:
            def __str__(self): raise RuntimeError
        for name in ["\x1b[2J\nnext", "x" * 10**6, "", 7, "\udcff", Broken()]:
            remorapy.mark(name)
            time.sleep(0.1)
        for number in range(3000):
            remorapy.mark(f"step {number}")
        """
    result = remorapy(*python(code))

    names = list(by_name(result))
    assert names[:5] == ["\x1b[2J\nnext", "x" * 100, "(unnamed)", "7", "\\udcff"]
    assert (len(names), names[-1]) == (1001, "(others)")
    table = result.text.partition(" Phase (longest 5 of 1001)")[2].partition("\n=")[0]
    lines = [line for line in table.splitlines()[:6] if line.isprintable() and len(line) <= 80]
    assert (len(lines), "step 1 " in table) == (6, False)


def test_a_hung_output_directory_holds_up_no_mark():
    os.mkdir("nodes")
    os.mkfifo(f"nodes/{os.uname().nodename}.marks")  # opening it for writing never returns
    code = "import remorapy\nfor i in range(5000): remorapy.mark(i)\nprint('done')"
    for directory in (os.getcwd(), "/nowhere"):
        env = os.environ | {"REMORA_RUN": "gone", "REMORA_RUN_DIR": directory}
        done = subprocess.run(python(code), env=env, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")


def test_phases_go_on_after_the_agent_is_killed():
    code = """
        import glob, os, psutil, remorapy, time
        with remorapy.phase("across"):
            spool = os.environ["REMORA_RUN_DIR"] + "/nodes/*.spool"
            while open(glob.glob(spool)[0], "rb").read().find(b"name\\xa6across") < 0:
                time.sleep(0.05)
            for helper in psutil.Process().parent().children():
                if any(file.path.endswith(".spool") for file in helper.open_files()):
                    helper.kill()
            time.sleep(0.5)
        remorapy.mark("after")
        time.sleep(0.5)
        """
    result = remorapy("-p", 0.1, *python(code))

    assert result.returncode == 0, result.stderr
    across, after = result.summary["phases"]
    assert across["spans"][0][1] <= after["spans"][0][0]
    assert (after["elapsed_s"] > 0.4, after["cpu_s"]) == (True, None)
    for inbox in Path("/dev/shm").glob(f"remora_{result.job.run.id}*"):
        inbox.unlink()


def marked(*marks):
    mark = {"kind": "phase", "action": "mark"}
    return [(at_s, mark | {"name": name, "at_s": at_s, "value_s": at_s}) for at_s, name in marks]


def rates(time_s, cuts_s, levels):
    """As samples at `time_s` see a level that changes at `cuts_s`."""
    counts = np.interp(time_s, cuts_s, np.r_[0, np.cumsum(np.diff(cuts_s) * levels)])
    return np.r_[0, np.diff(counts) / np.diff(time_s)]


def test_marks_of_one_node_divide_the_work_of_all_at_a_long_period():
    time_s, cuts_s = records.sample_times(86400), [0, 5003, 5047, 40001, 40004, 86400]
    values = {
        "cpu.job": rates(time_s, cuts_s, [128, 2, 128, 0, 128]),
        "io.write": rates(time_s, cuts_s, [0, 1e9, 0, 1e9, 0]),
    }
    names = ["solve", "save", "solve", "blink", "solve"]
    run = records.write_run("job", ["a", "b"], 86400.0)
    records.write_node(run, "a", time_s, values, events=marked(*zip(cuts_s, names, strict=False)))
    records.write_node(run, "b", time_s, values)

    solve, save, blink = load("job").phases
    assert (save["cpu_s"], save["write_bytes"]) == approx((2 * 2 * 44, 2 * 44e9), rel=1e-4)
    assert solve["cpu_s"] == approx(2 * 128 * (86400 - 47))
    assert solve["write_bytes"] < 1e5
    assert (blink["elapsed_s"], blink["cpu_s"], blink["write_bytes"]) == (3, None, None)
    assert save["read_bytes"] is save["memory_peak_bytes"] is None


def test_a_burst_between_two_phases_and_a_dead_node_give_no_figure():
    time_s = records.sample_times(60)
    values = {"cpu.job": 1, "io.write": 1e9 * (time_s == 21)}
    run = records.write_run("job", ["a", "b"], 60.0)
    records.write_node(run, "a", time_s, values, events=marked((0, "x"), (20.5, "y"), (40, "z")))
    records.write_node(run, "b", time_s[:46], {"cpu.job": 1}, end=None)

    x, y, z = load("job").phases
    assert (x["write_bytes"], y["write_bytes"], z["write_bytes"]) == (None, None, 0)
    assert (x["cpu_s"], y["cpu_s"], z["cpu_s"]) == (approx(41), approx(39), None)


def test_marks_come_from_every_node_of_a_slurm_job(cluster):
    cluster.write(
        "rank.py",
        """
        import os, remorapy, time
        time.sleep(int(os.environ["SLURM_NODEID"]))
        with remorapy.phase(os.environ["SLURMD_NODENAME"]):
            began_s = time.monotonic()
            time.sleep(1)
            print("began", os.environ["SLURMD_NODENAME"], began_s)
        """,
    )
    cluster.write("steps.sh", f"remorapy mark first\nsrun {sys.executable} rank.py\n")
    result = cluster.job("remorapy -p 0.25 sh steps.sh", "-N2", "-n2")

    phases = by_name(result)
    began = dict(line.split()[1:] for line in result.stdout.splitlines() if line[:6] == "began ")
    assert set(phases) == {"first", "n1", "n2"}
    apart_s = phases["n2"]["spans"][0][0] - phases["n1"]["spans"][0][0]
    assert apart_s == approx(float(began["n2"]) - float(began["n1"]), abs=0.3)
    assert not list(result.directory.glob("nodes/*.marks"))


def test_a_script_on_the_unmonitored_login_host_can_mark(cluster):
    cluster.write("steps.sh", "remorapy mark one\nsrun sleep 1\nremorapy mark two\nsleep 0.5\n")
    done = cluster.run("salloc", "-N1", "remorapy", "-o", "out", "sh", "steps.sh")

    assert done.returncode == 0, done.stderr
    one, two = load(cluster.cwd / "out").phases
    assert one["elapsed_s"] > 1
    assert two["elapsed_s"] > 0.2
