"""`remorapy scale`: the real command on programs with a known serial part, and its arithmetic."""

import json
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest

from remorapy.scaling import analysis, outputs, plan, study
from remorapy.scaling.capacity import Capacity
from rigs.running import REMORAPY, need, remorapy, wait_until

pytest_plugins = ["rigs.browser"]

QUICK = ("--oversubscribe", "--no-html", "--collectors", "cpu memory")
# 0.5 s of serial work and 1.5 s that the workers share. They sleep, so a busy machine is no matter.
QUARTER_SERIAL = "sleep 0.5; for i in $(seq {ranks}); do sleep $((1500 / {ranks}))e-3 & done; wait"


def scale(*arguments, **options):
    return remorapy("scale", *arguments, **{"stdin": subprocess.DEVNULL} | options)


def cases(directory="remora_scale"):
    return json.loads(Path(directory, "remora_scale.json").read_text())["cases"]


def lines(name):
    return Path(name).read_text().splitlines()


def test_a_known_serial_fraction_is_found_and_drawn(show):
    result = scale("--vary", "ranks=1,2,6", "--oversubscribe", "--", "bash", "-c", QUARTER_SERIAL)
    assert result.returncode == 0, result.stderr
    assert "[3/3] ranks=6 ... " in result.stderr
    assert max(map(len, result.stdout.splitlines()[:-3])) <= 80

    (case,) = cases()
    late_s = max(row["elapsed_s"] - 0.5 - 1.5 / row["size"] for row in case["rows"])
    assert case["amdahl"]["serial_fraction"] == pytest.approx(0.25, abs=0.01 + late_s)
    assert (case["fastest"], case["most_economical"]) == ("ranks=6", "ranks=1")
    for row in case["rows"]:
        own = json.loads(Path("remora_scale", *row["runs"], "remora_summary.json").read_text())
        assert row["core_hours"] == pytest.approx(own["elapsed_s"] * row["size"] / 3600)
        assert row["memory_peak_bytes"] == own["memory_peak_bytes"]

    page = show("remora_scale/remora_scale.html")
    drawn = page.lines("Speed-up")
    assert drawn["ideal"] == [1, 2, 6]
    assert drawn["measured"] == pytest.approx([row["speedup"] for row in case["rows"]])
    assert [row["Combination"] for row in page.rows("case-1")] == ["ranks=1", "ranks=2", "ranks=6"]


def test_runs_get_the_users_environment_other_braces_and_their_input():
    Path("in").write_text("data\n")
    script = (
        "echo {threads} $OMP_NUM_THREADS ${HOME} ${threads} ${OPENBLAS_NUM_THREADS-unset}"
        " $(awk '{print}') {other} >> seen"
    )
    env = {"HOME": "/h", "threads": "mine", "OMP_NUM_THREADS": "9"}
    with open("in") as stdin:
        scale("--vary", "threads=1,3", *QUICK, "sh", "-c", script, env=env, stdin=stdin)
    blas = os.environ.get("OPENBLAS_NUM_THREADS", "unset")
    assert lines("seen") == [f"{n} {n} /h mine {blas} data {{other}}" for n in (1, 3)]


def test_a_failure_is_survived_and_only_what_is_owed_runs_again():
    Path("app").write_text("echo $1 >> $2; test $1 != 2 -o -e mended")
    Path("ran").touch()
    line = ("--vary", "ranks=1,2,3", *QUICK, "sh", "app", "{ranks}", "ran")
    result = scale(*line)
    assert result.returncode == 0 and "failed: exit 1; see remora_scale/" in result.stderr
    assert [row["state"] for row in cases()[0]["rows"]] == ["ok", "failed", "ok"]

    Path("mended").touch()
    assert "2 done, 1 to run" in scale(*line).stderr
    assert lines("ran") == ["1", "2", "3", "2"]
    assert [row["state"] for row in cases()[0]["rows"]] == ["ok"] * 3


def test_runs_of_another_command_or_program_are_never_mixed_in():
    Path("app").write_text("true")
    line = ("--vary", "threads=1", *QUICK, "sh", "app")
    scale(*line)
    assert "not resuming remora_scale: its command" in scale(*line, "x").stderr
    assert "1 done, 1 to run" in scale("--repeat", "2", *line).stderr
    Path("app").write_text("true; true")
    assert "not resuming" in scale(*line).stderr
    counts = [len(cases(f"remora_scale{n}")[0]["rows"][0]["runs"]) for n in ("", "-2", "-3")]
    assert counts == [2, 1, 1]


def test_an_interrupted_run_does_not_count_even_if_it_exits_with_zero():
    script = "test {ranks} = 1 || { trap 'kill $!; exit 0' TERM; sleep 100 & touch up; wait; }"
    line = [REMORAPY, "scale", "--vary", "ranks=1,2,3", *QUICK, "sh", "-c", script]
    with subprocess.Popen(line, stdin=subprocess.DEVNULL) as process:
        wait_until(Path("up").exists)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert [row["state"] for row in cases()[0]["rows"]] == ["ok", "not run", "not run"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--vary ranks -- true", "expected NAME=V1,V2"),
        ("--vary ranks=1,0 -- echo {ranks}", "whole numbers above 0"),
        ("--vary ranks=1,2 -- echo {rank}", "the command has no {ranks}"),
        ("--vary ranks=1 --vary np=2 -- true", "vary the same thing"),
        ("--vary threads=1,2", "no command"),
        ("--vary threads=1,2 --period soon true", "expected a time"),
        ("--vary ranks=1,2 -- srun -n {ranks} true", "inside a batch script"),
    ],
)
def test_mistakes_are_named_before_anything_runs(arguments, message):
    result = scale(*arguments.split())
    assert result.returncode and message in result.stderr
    assert not Path("remora_scale").exists()


def test_on_slurm_what_exceeds_the_allocation_is_skipped(cluster):
    result = cluster.job(
        "remorapy scale --no-html --vary ranks=1,2 --vary threads=2,5 -- srun -n {ranks}"
        " -c {threads} sh -c 'echo $SLURM_NTASKS $OMP_NUM_THREADS $SLURMD_NODENAME'",
        *("--nodes=2", "--ntasks=2", "--cpus-per-task=3"),
    )
    directory = cluster.cwd / "remora_scale"
    rows = cases(directory)[0]["rows"]
    assert [row["state"] for row in rows] == ["ok", "skipped", "ok", "skipped"], result.stdout
    assert "needs 5 CPUs on one node, has 3" in result.stdout and "spread" not in result.stdout
    assert {"2 2 n1", "2 2 n2"} <= set(lines(directory / "ranks-2_threads-2_run1.log"))


def test_ranks_must_fit_on_the_nodes():
    def exceeded(*varied):
        return Capacity([6, 6], 2).exceeded(*plan.combinations(list(varied), []))

    assert exceeded("ranks=4", "threads=3") is exceeded("gpus=2", "nodes=2") is None
    assert exceeded("ranks=3", "threads=4") == "needs 3 sets of 4 CPUs, has 2"
    assert exceeded("ranks=7", "nodes=1") == "needs 7 CPUs, has 6"
    assert exceeded("gpus=4") == "needs 4 GPUs, has 2"


def test_amdahls_law_gives_back_any_serial_fraction():
    rng = random.Random(9)
    for _ in range(300):
        serial, total_s = rng.random(), 10 ** rng.uniform(0, 5)
        sizes = rng.sample(range(1, 500), rng.randint(2, 6))
        fit = analysis.amdahl({n: total_s * (serial + (1 - serial) / n) for n in sizes})
        assert fit["serial_fraction"] == pytest.approx(serial, abs=1e-6) and fit["misfit"] < 1e-6
    assert analysis.amdahl({1: 10, 2: 4})["serial_fraction"] == 0
    assert analysis.amdahl({1: 10, 2: 12})["serial_fraction"] == 1


def report(varied, measure):
    """The text of a study whose runs are made up by `measure`."""
    command = ["app", *(f"{{{text.partition('=')[0]}}}" for text in varied)]
    points = plan.combinations(varied, command)
    made = study.take(os.path.abspath("remora_scale"), "", fresh=True)
    for point in points:
        plain = {"values": dict(point.values), "directory": "", "failure": None, "cpu_s": None}
        made.add(plain | {"memory_peak_bytes": None, "hot_functions": []} | measure(point))
    return outputs.Report(made, command, points, {}, 0.7, with_page=True).write()


def test_each_function_has_its_speed_up_and_its_limit(show):
    def measure(point):
        times_s = {"solve": 80 / point.size, "<b>read": 5, "sum": 20 / min(point.size, 4)}
        functions = [
            {
                "name": name,
                "library": "app",
                "fraction": 0.3,
                "cpu_s": 100,
                "busiest_thread_s": time_s,
            }
            for name, time_s in times_s.items()
        ]
        return {"elapsed_s": sum(times_s.values()), "hot_functions": functions}

    text = " ".join(report(["threads=1,2,4,8"], measure).split())
    assert "solve 1.00 2.00 4.00 8.00 still scales" in text
    assert "<b>read 1.00 1.00 1.00 1.00 stops at 1 core " in text
    assert "sum 1.00 2.00 4.00 4.00 stops at 4 cores" in text
    assert "Recommended : threads=4" in text and "Fastest : threads=8" in text
    page = show("remora_scale/remora_scale.html")
    assert page.lines("Speed-up of the hot functions")["sum"] == [1, 2, 4, 4]
    assert "<b>read" in page.text("main")


def test_the_profile_tells_a_serial_function_from_a_parallel_one():
    need("gcc", "perf")
    Path("app.c").write_text(
        """
        #include <omp.h>
        #include <time.h>
        #include <unistd.h>
        double used() {
            struct timespec t;
            clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
            return t.tv_sec + t.tv_nsec / 1e9;
        }
        #define BURN(until) while (used() < until) for (volatile int i = 0; i < 1000000; i++);
        void solve(double until) { BURN(until) }
        void finish(double until) { BURN(until) }
        int main() {
            sleep(2); /* for perf to attach */
            #pragma omp parallel
            solve(1.5 / omp_get_num_threads());
            finish(1.5 / omp_get_max_threads() + 0.7);
        }
        """
    )
    subprocess.run(["gcc", "-fopenmp", "app.c", "-o", "app"], check=True)
    result = scale("--vary", "threads=1,3", "--profile", "--oversubscribe", "--no-html", "./app")
    found = {function["name"]: function for function in cases()[0]["hot_functions"]}
    assert found["solve"]["speedup"][1] == pytest.approx(3, rel=0.3), result.stdout
    assert found["finish"]["speedup"][1] == pytest.approx(1, rel=0.3)
    assert (found["solve"]["stops_at"], found["finish"]["stops_at"]) == (None, 1)


def test_different_work_is_not_compared_and_gpus_are_what_is_paid_for():
    def measure(point):
        return {"elapsed_s": 3600 * int(dict(point.values)["grid"]) / point.size}

    assert "GPU-hours" in report(["grid=1,8", "gpus=2,4"], measure)
    assert [[row["unit_hours"] for row in case["rows"]] for case in cases()] == [[1, 1], [8, 8]]
    assert [case["most_economical"] for case in cases()] == ["grid=1 gpus=4", "grid=8 gpus=4"]


def test_figures_that_would_be_wrong_are_withheld():
    times_s = {1: 100, 2: 50, 4: 30, 8: 90}
    text = report(["threads=1,2,4,8"], lambda p: {"elapsed_s": times_s[p.size], "cpu_s": 400})
    assert "threads=1 kept 4 cores busy, not 1" in text and "Serial fraction : unknown" in text
    assert cases()[0]["rows"][0]["core_hours"] is None
    text = report(["threads=1,2"], lambda p: {"elapsed_s": 100 / p.size, "cpu_s": 20})
    assert "threads=1 kept its cores only 20% busy" in text and "try more cores" in text


def test_alternatives_without_a_count_are_compared_with_the_first():
    text = report(["solver=cg,lu"], lambda p: {"elapsed_s": 30 if "cg" in p.label else 20})
    assert "Fastest         : solver=lu" in text and "1.50" in text and "economical" not in text
