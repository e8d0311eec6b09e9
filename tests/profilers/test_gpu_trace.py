"""`--gpu-trace`, with its real library, on a stand-in for CUPTI that replays runs on an H100."""

import json
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from rigs.running import REMORAPY, ROOT, Output, need, python, remorapy, wait_until

FOLDER = ROOT / "tests/rigs/gpu/trace"
FINDINGS = {"tiny-kernels", "small-copies", "pageable-copies", "no-copy-overlap"}
MS = 1_000_000


def build_toolkit(folder):
    need("gcc")
    for name in ("include", "lib64"):
        (folder / name).mkdir(parents=True)
    (folder / "include/cupti.h").write_text((FOLDER / "cupti.h").read_text())
    command = ["gcc", "-shared", "-fPIC", "-o", folder / "lib64/libcupti.so", FOLDER / "cupti.c"]
    subprocess.run(command, check=True)
    return folder


@pytest.fixture(scope="module")
def _toolkit(tmp_path_factory):
    return build_toolkit(tmp_path_factory.mktemp('tool "kit"'))


@pytest.fixture(autouse=True)
def _with_toolkit(_toolkit, monkeypatch):
    for name in list(os.environ):
        if "CUDA" in name:
            monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_HOME", str(_toolkit))
    monkeypatch.setenv("PYTHONPATH", str(FOLDER))


def program(code):
    Path("job.py").write_text("from replay import *\n" + textwrap.dedent(code))
    return [sys.executable, "-B", "job.py"]


def traced(code, html=False, **env):
    result = remorapy("--gpu-trace", *["--no-html"] * (not html), *program(code), env=env)
    assert result.warnings == [], result.stderr
    assert not inbox(result).exists()
    return result


def inbox(output):
    return Path(f"/dev/shm/remora_{output.job.run.id}_{os.uname().nodename}.trace")


def said(name):
    """What the program itself counted and timed, when it was recorded."""
    return json.loads((FOLDER / f"{name}.csv").read_text().splitlines()[0][2:])


@pytest.mark.parametrize(
    ("name", "function", "findings"),
    [
        ("serial", "polynomial", {"no-copy-overlap"}),
        ("streams", "polynomial", set()),
        ("pageable", "polynomial", {"pageable-copies"}),
        ("torch", "gemm", {"no-copy-overlap"}),
    ],
)
def test_recorded_runs_give_what_their_programs_measured(name, function, findings):
    result, truth = traced(f"start_cuda(); play(recorded('{name}'))"), said(name)
    trace, kernels = result.summary["gpu_trace"], result.summary["kernels"]
    assert (trace["launches"], trace["copy_count"]) == (truth["launches"], truth["copies"])
    assert trace["transfers"]["bytes"] == truth["bytes"]
    assert function in kernels[0]["function"]
    assert FINDINGS.intersection(result.findings) == findings
    assert trace["shortfalls"] == []
    assert (trace["transfers"]["overlap_fraction"] > 0.3) == (name == "streams")
    assert trace["gpus"][0]["streams"] == (4 if name == "streams" else 1)
    if name in ("serial", "torch"):
        assert sum(k["total_s"] for k in kernels) == pytest.approx(truth["kernel_s"], rel=0.05)
    assert trace["ncu_command"] in result.text


@pytest.mark.parametrize(("name", "finding"), [("tiny", "tiny-kernels"), ("small", "small-copies")])
def test_many_small_operations_are_a_finding_and_a_few_are_not(name, finding):
    many, few = (traced(f"start_cuda(); play(recorded('{name}')[20:], {n})") for n in (150, 2))
    assert FINDINGS.intersection(many.findings) == {finding}
    assert FINDINGS.intersection(few.findings) == set()


def test_a_known_timeline_in_the_summary_the_page_and_both_exports():
    result = traced(
        f"""
        nvtx = Nvtx()
        start_cuda()
        nvtx.push(b"<b>work")
        play([
            [0, 20 * {MS}, 1, "host to GPU", "pinned", 1 << 30],
            [15 * {MS}, 30 * {MS}, 2, "kernel", "_ZN2ns4stepIfEEvPT_", 64],
            [20 * {MS}, 10 * {MS}, 3, "kernel", "_ZN2ns4stepIdEEvPT_", 8],
            [145 * {MS}, 5 * {MS}, 2, "kernel", "_ZN2ns4stepIfEEvPT_", 64],
            [150 * {MS}, 2 * {MS}, 2, "memset", "", 100],
        ])
        nvtx.pop()
        play([[0, {MS}, 1, "kernel", "f", 1], [0, {MS}, 1, "GPU to GPU", "device", 9]], 1, 1)
        """,
        html=True,
    )
    trace, top = result.summary["gpu_trace"], result.summary["kernels"][0]
    assert [k["name"] for k in result.summary["kernels"]] == [
        "void ns::step<float>(float*)",
        "void ns::step<double>(double*)",
        "f",
    ]
    assert [top[key] for key in ("count", "total_s", "min_s", "max_s")] == [2, 0.035, 0.005, 0.03]
    first, second = trace["gpus"]
    assert [first[f"{key}_s"] for key in ("kernel", "copy", "busy")] == [0.035, 0.022, 0.052]
    assert first["idle_s"] == pytest.approx(result.summary["elapsed_s"] - 0.052)
    assert (first["streams"], second["uuid"][:6], second["busy_s"]) == (3, "GPU-a1", 0.001)
    assert trace["transfers"]["overlap_fraction"] == 0.25
    assert trace["transfers"]["bytes_per_s"] == (1 << 30) / 0.02
    (gap,), slowest = trace["gaps"], trace["slowest_kernels"][0]
    assert (gap["time_s"], gap["ended_by"]) == (0.1, top["name"])
    assert (slowest["time_s"], slowest["stream"], slowest["uuid"]) == (0.03, 2, first["uuid"])
    ((begin_s, end_s),) = result.summary["phases"][0]["spans"]
    assert begin_s < gap["start_s"] < end_s - 0.1
    words = shlex.split(trace["ncu_command"])  # "step" would match both
    assert words[:5] == ["ncu", "--kernel-name-base", "mangled", "-k", "_ZN2ns4stepIfEEvPT_"]
    assert max(len(n) for n in result.text.splitlines() if "ncu" not in n and "/" not in n) <= 80

    page = (result.directory / "remora_summary.html").read_text()
    assert "4 kernel launches and 2 copies" in page
    assert "<b>work" not in page
    remorapy("export", result.directory, "--format", "sqlite", "-o", "db")
    query = sqlite3.connect("db").execute
    sql = "SELECT name, SUM(time_s), MAX(blocks) FROM kernel_records JOIN kernel_names"
    row = query(f"{sql} USING (kernel) GROUP BY 1 ORDER BY 2 DESC").fetchone()
    assert row == (top["name"], pytest.approx(0.035), 64)
    assert query("SELECT direction, bytes FROM copy_records ORDER BY start_s").fetchall() == [
        ("host to GPU", 1 << 30),
        ("memset", 100),
        ("GPU to GPU", 9),
    ]
    exported = remorapy("export", result.directory, "--format", "perfetto", "-o", "-")
    slices = [e for e in json.loads(exported.stdout)["traceEvents"] if e["name"] == top["name"]]
    assert [e["dur"] for e in slices] == pytest.approx([30_000, 5_000])
    assert slices[0]["ts"] == pytest.approx(slowest["start_s"] * 1e6)


def test_totals_stay_exact_past_the_cap_on_records():
    result = traced(
        """
        start_cuda()
        play([[200 * i, 100, 7, "kernel", f"k{i % 1500}", 1] for i in range(30_000)], 20)
        """
    )
    trace, kernels = result.summary["gpu_trace"], result.summary["kernels"]
    assert (trace["launches"], trace["shortfalls"]) == (600_000, [])
    assert sum(k["total_s"] for k in kernels) == pytest.approx(0.06) == trace["gpus"][0]["busy_s"]
    assert (kernels[-1]["name"], len(kernels)) == ("(others)", 1000)
    assert 200_000 <= trace["stored_records"] <= 400_000
    (digest,) = result.directory.glob("nodes/*.digest")
    assert digest.stat().st_size < 200_000


def test_ranges_become_phases_in_threads_children_and_loops():
    result = traced(
        """
        import threading
        nvtx = Nvtx()
        began_s = time.monotonic()
        whole = nvtx.start(b"whole")
        nvtx.push(b"outer")
        thread = threading.Thread(target=lambda: (nvtx.pop(), nvtx.push(b"thread"), nvtx.pop()))
        thread.start(), thread.join()
        if not os.fork():
            nvtx.push(b"child")
            raise SystemExit
        os.wait()
        for _ in range(5000):
            nvtx.push(b"loop"), nvtx.pop()
        nvtx.pop()
        nvtx.end(whole)
        print(time.monotonic() - began_s)
        nvtx.push(b"never left")
        """
    )
    phases = {phase["name"]: phase for phase in result.summary["phases"]}
    assert set(phases) == {"whole", "outer", "thread", "child", "loop", "never left"}
    times_s = [phases[name]["elapsed_s"] for name in ("loop", "outer", "whole")]
    assert 0 < times_s[0] < times_s[1] < times_s[2] <= float(result.stdout)
    assert phases["outer"]["spans"][0][1] > phases["child"]["spans"][0][1]
    assert phases["loop"]["spans"] == []
    assert "no process started CUDA" in result.text


def test_a_killed_job_keeps_what_was_flushed():
    result = traced(
        """
        start_cuda()
        play(recorded("serial"))
        while not list(Path(os.environ["REMORA_RUN_DIR"]).glob("nodes/*.trace")):
            time.sleep(0.1)
        time.sleep(1)
        os.kill(os.getpid(), 9)
        """
    )
    assert result.returncode == -signal.SIGKILL
    assert result.summary["gpu_trace"]["launches"] == said("serial")["launches"]
    assert "did not exit normally" in result.text


def test_a_killed_launcher_leaves_a_trace_and_nothing_in_memory():
    job = program("start_cuda(); play([[0, 9, 1, 'kernel', 'f', 1]]); os.read(0, 1)")
    command = [REMORAPY, "--gpu-trace", "--no-html", "-o", "out", *job]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as p:
        wait_until(lambda: list(Path("out").glob("nodes/*.trace")))
        p.kill()
        p.stdin.close()
        wait_until(Path("out/remora_summary.json").exists)
    assert Output("out").summary["gpu_trace"]["launches"] == 1
    assert not inbox(Output("out")).exists()


def test_a_worker_that_lags_costs_bounded_memory_and_the_loss_is_told():
    result = traced(
        """
        import glob, psutil
        (worker,) = (p for p in psutil.Process().parent().children(True) if "_trace" in p.cmdline())
        worker.suspend()
        start_cuda()
        rows = (ctypes.c_uint64 * 10)(4, time.time_ns(), time.time_ns() + 9, 0, 1, 1, 0, 0, 0, 0)
        for _ in range(12):
            cupti.replay(bytes(rows) * 100_000, ctypes.c_size_t(100_000))
        print(sum(map(os.path.getsize, glob.glob(f"/dev/shm/*{os.environ['REMORA_RUN']}*/*"))))
        worker.resume()
        while glob.glob(f"/dev/shm/*{os.environ['REMORA_RUN']}*/*"):
            time.sleep(0.1)
        """
    )
    trace = result.summary["gpu_trace"]
    assert 20e6 < int(result.stdout) < 45e6
    assert trace["shortfalls"] == [f"{1_200_000 - trace['launches']} records were lost"]
    assert trace["gpus"][0]["idle_s"] is None


def test_what_stops_cupti_is_told():
    assert "INSUFFICIENT_PRIVILEGES" in traced("start_cuda()", CUPTI_FAILS="1").text
    code = "start_cuda(); cupti.cuptiActivityRegisterCallbacks(None, None)"
    assert "took CUPTI over" in " ".join(traced(code).text.split())


@pytest.mark.parametrize(
    ("env", "words", "why"),
    [
        ({"CUDA_HOME": "/nowhere"}, [], "no CUDA toolkit with CUPTI in /nowhere"),
        ({"CUDA_INJECTION64_PATH": "theirs.so"}, [], "a profiler is attached already"),
        ({}, ["nsys", "profile"], "the command runs nsys"),
        ({}, ["steps.sh"], "the command runs ncu"),
        ({}, ["outer.sh"], "the command runs ncu"),
    ],
)
def test_without_a_toolkit_or_with_a_profiler_the_job_runs_after_one_line(env, words, why):
    Path("steps.sh").write_text("ncu ./app\n")
    Path("outer.sh").write_text("sh outer.sh; (bash './steps.sh' 2>log)\n")
    job = python("import os; print(os.environ.get('CUDA_INJECTION64_PATH')); exit(3)")
    result = remorapy("--gpu-trace", "--no-html", *job, *words, env=env)
    (line,) = result.warnings
    assert why in line
    assert (result.returncode, result.stdout) == (3, f"{env.get('CUDA_INJECTION64_PATH')}\n")
    assert "gpu_trace" not in result.summary


def test_every_node_is_traced_and_ncu_goes_after_srun(cluster):
    toolkit = build_toolkit(cluster.cwd / "cuda")
    code = "start_cuda(); play([[0, 9, 1, 'kernel', 'f', 1]], 10 + int(os.getenv('SLURM_PROCID')))"
    cluster.write("job.py", f"from replay import *; {code}")
    result = cluster.job(
        f"export CUDA_HOME={toolkit} PYTHONPATH={FOLDER} XDG_CACHE_HOME=$PWD\n"
        "remorapy --gpu-trace --no-html srun -n6 python -B job.py",
        *("-N3", "--ntasks-per-node=2"),
    )
    trace = result.summary["gpu_trace"]
    assert (result.warnings, trace["shortfalls"]) == ([], [])
    assert (trace["processes"], trace["launches"], trace["stored_records"]) == (6, 75, 75)
    assert [gpu["node"] for gpu in trace["gpus"]] == ["n1", "n2", "n3"]
    assert trace["ncu_command"] == "srun -n6 ncu -k f -c 1 --set full python -B job.py"


def test_doctor_names_the_cupti_that_a_job_would_use():
    def said_of_it(**env):
        return " ".join(remorapy("doctor", env=env).stdout.partition("gpu_trace")[2].split())

    assert said_of_it().startswith("ok with /")
    assert said_of_it(CUDA_HOME="/nowhere").startswith("absent no CUDA toolkit with CUPTI")
