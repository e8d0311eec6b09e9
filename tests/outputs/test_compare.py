"""`remorapy compare`."""

import re
from pathlib import Path

import pytest

from remorapy.record.run import Request
from rigs.records import SUCCESS, sample_times, write_node, write_run
from rigs.running import python, remorapy

pytest_plugins = ["rigs.browser"]


def job(name, elapsed_s, cores_busy, nodes=("c1",), ending=SUCCESS, job_id="1", **values):
    request = Request("slurm", job_id, whole_nodes=True)
    run = write_run(name, list(nodes), elapsed_s, ending, request)
    for node in nodes:
        own = {"cpu.job": cores_busy} | {key.replace("_", ".", 1): v for key, v in values.items()}
        write_node(run, node, sample_times(elapsed_s), own, {"cores": 16, "cpus": 16})


def row(result, label):
    line = next(line for line in result.stdout.splitlines() if line.startswith(f" {label}  "))
    return re.split(r"  +", line.strip())[1:]


def test_real_runs_show_the_writes_that_a_buffer_saved():
    for name, buffering in (("before", 0), ("after", 1 << 20)):
        code = f"f = open('out', 'wb', {buffering}); [f.write(b'x') for _ in range(50000)]"
        remorapy("-o", name, *python(code))
    result = remorapy("compare", "before", "after")

    assert (result.returncode, result.stderr) == (0, "")
    before, after = (int(text.replace(",", "")) for text in row(result, "Write calls")[:2])
    assert 50_000 <= before < 50_500 and after < 500
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_differences_findings_and_overlaid_charts(show):
    job("<b>old", 800, 1, io_write_calls=500, job_id="41")
    job("new", 100, 15, ["c1", "c2"], io_write_calls=0, job_id="42")
    result = remorapy("compare", 41, 42)

    assert row(result, "Elapsed time") == ["13.3 min", "100 s", "-88%"]
    assert row(result, "CPU efficiency") == ["6%", "94%", "+88 pts"]
    assert row(result, "Write calls") == ["400,000", "0", "-100%"]
    assert "B was 8.0 times as fast as A." in result.stdout
    assert re.search(r"gone +serial-job", result.stdout)
    assert re.search(r"new +serial-job", remorapy("compare", 42, 41, "--no-html").stdout)

    page = show("remora_compare.html")
    assert "<b>old" in page.text(".runs")
    assert "serial-job" in page.text(".finding.good")
    assert page.rows("differences")[0]["Change"] == "-88% ✓"
    for name, expected in (("cpu.job", ({1}, {30})), ("io.write_calls", ({500}, {0}))):
        lines = page.lines(name)
        assert tuple({round(y, 3) for y in lines[run]} for run in "AB") == expected


@pytest.mark.parametrize("ending", [{"exit_code": 1, "signal": None}, None])
def test_a_run_that_did_not_finish_is_not_called_faster(ending):
    job("a", 800, 1)
    job("b", 100, 15, ending=ending)
    result = remorapy("compare", "a", "b")

    assert "B can't be timed against A" in result.stdout
    assert re.search(r"unsure +serial-job", result.stdout)
    assert row(result, "CPU time")[1:] == (["25 min", "+88%"] if ending else [">=25 min"])
    assert 'class="change good"' not in Path("remora_compare.html").read_text()


def test_any_number_of_runs_fit_the_screen():
    for index in range(6):
        job(f"run{index}", 100 * (index + 1), 15, io_read_calls=1000**index / 100)
    result = remorapy("compare", *(f"run{index}" for index in range(6)), "--no-html")

    assert "F took 6.0 times as long as A." in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert not list(Path().glob("*.html"))


def test_no_file_is_overwritten():
    job("a", 30, 15)
    Path("remora_compare.html").write_text("mine")
    Path("remora_compare-2.html").symlink_to("nowhere")

    assert remorapy("compare", "a", "a").stdout.endswith("remora_compare-3.html\n")
    refused = remorapy("compare", "a", "a", "-o", "remora_compare.html")
    assert refused.returncode == 1 and "exists" in refused.stderr
    assert Path("remora_compare.html").read_text() == "mine"
    assert not Path("nowhere").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a", "typo"], "no directory typo"),
        (["a", "."], "is not remorapy's output"),
        (["a"], "required"),
        (["a"] * 27, "the most is 26"),
        (["a", "a", "-o", "no/such.html"], "can't write the page"),
    ],
)
def test_bad_input_gets_its_cause(arguments, message):
    job("a", 30, 15)
    result = remorapy("compare", *arguments)
    assert result.returncode in (1, 2)
    assert message in result.stderr and "Traceback" not in result.stderr
