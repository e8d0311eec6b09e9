"""What goes wrong in the monitor costs one line, and what was recorded is never lost."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from remorapy.record import hdf5, spool
from rigs.running import REMORAPY, Output, is_gone, python, remorapy, unavailable, wait_until

JOB = ["sh", "-c", "sleep 0.5; echo done; exit 3"]


def unharmed(result):
    return (result.returncode, result.stdout) == (3, "done\n")


def test_an_output_directory_that_cannot_be_made():
    Path("file").write_text("mine")
    result = remorapy("-o", "file/out", *JOB)
    assert unharmed(result)
    assert result.stderr.count("\n") == 1
    assert "can't write to" in result.stderr
    assert Path("file").read_text() == "mine"


@pytest.mark.parametrize("filler_kib", [0, 48, 64], ids=["at the end", "meanwhile", "at once"])
def test_a_full_disk(filler_kib):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        unavailable("no mount namespaces")
    script = f"""mkdir small; mount -t tmpfs -o size=64k tmpfs small
        head -c {filler_kib}k /dev/zero >small/filler; "$@" """
    command = ["unshare", "-rm", "sh", "-c", script, "-", REMORAPY, "-p", "0.02", "-o", "small/out"]
    result = subprocess.run([*command, *JOB], capture_output=True, text=True)
    assert unharmed(result)
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("remorapy:")]
    assert "No space left on device" in line
    assert filler_kib or "REMORAPY SUMMARY" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_file_size_limit_meant_for_the_job():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    result = remorapy(*JOB, preexec_fn=limit)
    assert unharmed(result)
    assert len(result.warnings) == 1


def test_a_collector_that_hangs():
    Path("root/proc").mkdir(parents=True)
    os.mkfifo("root/proc/diskstats")
    shutil.copy("/proc/meminfo", "root/proc")
    result = remorapy("--sysroot", "root", "-p", 0.1, "sh", "-c", "sleep 2; echo done; exit 3")
    assert unharmed(result)
    (warning,) = result.warnings
    assert "the disk collector hangs" in warning
    assert result.node["collectors"]["disk"] == "it hung"
    assert result.node["samples"] > 10
    assert result.job.nodes[0].peak("memory.total")


def test_a_report_that_hangs_is_left_with_the_line_that_completes_it():
    script = "mkfifo out/remora_summary.json; echo done; exit 3"
    result = remorapy("--finish-timeout", 3, "-o", "out", "sh", "-c", script)
    assert unharmed(result)
    assert result.warnings[-1].endswith(f"remorapy report {Path('out').resolve()}")
    os.unlink("out/remora_summary.json")
    assert remorapy("report", "out").returncode == 0
    assert Output("out").summary["exit_code"] == 3


class Running:
    """A job that holds 50 MiB until its input closes."""

    def __init__(self):
        code = "x = b'x' * (50 << 20); print(flush=True); open(0).read(); raise SystemExit(3)"
        with open("log", "w") as log:
            self.launcher = subprocess.Popen(
                [REMORAPY, "-p", "0.1", "-o", "out", *python(code)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self.launcher.stdout.readline()
        time.sleep(1)
        children = psutil.Process(self.launcher.pid).children()
        (self.agent,) = [c for c in children if "remorapy-python" in str(c.cmdline())]

    def end(self):
        self.launcher.stdin.close()
        return self.launcher.wait()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_dead_agent(number):
    run = Running()
    run.agent.send_signal(number)
    wait_until(lambda: is_gone(run.agent.pid))
    assert not Path("out/remora_summary.txt").exists()
    assert run.end() == 3
    log = Path("log").read_text()
    assert log.count("remorapy: ") == log.count("lost the agent") == 1
    output = Output("out")
    assert (output.summary["complete"], output.node["state"]) == (False, "partial")
    assert output.summary["exit_code"] == 3


def test_the_agent_reports_when_the_launcher_is_killed():
    run = Running()
    run.launcher.kill()
    wait_until(lambda: is_gone(run.agent.pid), 25)
    run.end()
    summary = Output("out").summary
    assert (summary["complete"], summary["exit_code"]) == (False, None)
    assert summary["memory_peak_bytes"] > 50 << 20
    assert Path("log").read_text().count("REMORAPY SUMMARY") == 1


def test_report_builds_everything_after_both_are_killed():
    run = Running()
    run.agent.kill()
    run.launcher.kill()
    run.end()
    shutil.move("out", "moved")
    result = remorapy("report")
    assert result.returncode == 0
    assert "Incomplete Record" in result.stdout
    output = Output("moved")
    assert not output.summary["complete"]
    assert output.summary["elapsed_s"] > 0.5
    assert output.summary["memory_peak_bytes"] > 50 << 20
    assert {"remora.h5", "remora_summary.html"} <= set(os.listdir("moved"))


def test_report_rebuilds_the_same_from_the_hdf5_files_alone():
    first = remorapy("-p", 0.1, *JOB)
    before = first.summary
    for path in [*first.directory.glob("remora*"), *first.directory.glob("nodes/*.digest")]:
        path.unlink()
    assert remorapy("report", first.directory).stdout == first.text
    assert Output(first.directory).summary == before


def test_a_fuller_result_is_never_replaced():
    first = remorapy(*JOB)
    before = first.summary
    for path in first.directory.glob("nodes/*.*"):
        path.unlink()
    remorapy("report", first.directory)
    assert Output(first.directory).summary == before


def test_report_names_what_is_wrong_with_a_directory():
    assert "no remorapy output" in remorapy("report").stderr
    assert "no directory 123" in remorapy("report", "123").stderr
    Path("out/nodes").mkdir(parents=True)
    assert "is not remorapy's output" in remorapy("report", "out").stderr
    Path("out/nodes/run").write_bytes(b"remorapy spool 99\n")
    newer = remorapy("report", "out")
    assert (newer.returncode, "newer remorapy" in newer.stderr) == (1, True)


def patched(code):
    """The command, after this code has changed its parts."""
    code = f"from remorapy import cli\n{textwrap.dedent(code)}\ncli.main()"
    return [sys.executable, "-Ic", code]


def with_a_collector_that_once(does, patch=""):
    """The launcher of `cat`, and its agent's PID as the collector begins to do that."""
    code = f"""
        import ctypes, os, time
        from remorapy.agent.sampler import Sampler
        from remorapy.collect import catalog, collector

        class Site(collector.Collector):
            calls = 0
            def read(self):
                self.calls += 1
                if self.calls == 3:
                    self.host.warn("site", str(os.getpid()))
                    {does}
                return {{}}

        catalog.selected = lambda settings: {{"site": lambda: Site}}
        {patch}
    """
    command = [*patched(code), "-p", "0.05", "-o", "out", "cat"]
    launcher = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return launcher, psutil.Process(int(launcher.stderr.readline().split()[1]))


def test_an_agent_that_is_stuck_with_the_gil_does_not_outlive_the_launcher():
    launcher, agent = with_a_collector_that_once("[*map(ctypes.PyDLL(None).sleep, [30] * 3)]")
    with launcher:
        time.sleep(0.2)
        launcher.kill()
    wait_until(lambda: is_gone(agent.pid), 20)


def test_a_collector_that_was_suspended_with_the_job_has_not_hung():
    impatient = "Sampler.watch.__defaults__ = (2.0,)"
    launcher, agent = with_a_collector_that_once("time.sleep(0.2); time.sleep(0.2)", impatient)
    agent.suspend()
    time.sleep(3)
    agent.resume()
    time.sleep(0.5)
    assert "hangs" not in launcher.communicate()[1]
    assert Output("out").node["collectors"]["site"] == "ok"


def frames(path):
    """Where each begins and ends."""
    data, start = path.read_bytes(), len(b"remorapy spool 1\n")
    while start < len(data):
        end = start + 8 + int.from_bytes(data[start : start + 4], "little")
        yield start, end
        start = end


@pytest.mark.parametrize("lost", ["sample", "columns"])
@pytest.mark.parametrize("offset", [3, 5, 12], ids=["length", "checksum", "content"])
def test_frames_after_a_damaged_one_are_used_unless_they_depend_on_it(lost, offset):
    writer, path = spool.Writer(), Path("spool")
    writer.create(str(path))
    entries = [["columns", 0], ["sample", 1], [lost, 2], ["sample", 3], ["end", 4]]
    for entry in entries:
        writer.add(*entry)
        writer.flush()
    start = list(frames(path))[2][0]
    data = bytearray(path.read_bytes())
    data[start + offset] ^= 0x40
    path.write_bytes(data)
    reader = spool.Reader(str(path))
    assert list(reader.entries()) == entries[:2] + entries[3:] * (lost == "sample")
    assert list(reader.entries()) == []
    assert f"damaged at byte {start}" in reader.damage


def test_facts_outlast_a_long_time_without_a_disk():
    writer = spool.Writer()
    for number in range(20_000):
        writer.add("sample", number)
        writer.add("facts", {"number": number, f"once{number % 15_000 // 14_999}": True})
    writer.create("spool")
    writer.flush()
    entries = list(spool.Reader("spool").entries())
    assert entries[-1] == ["facts", {"number": 19_999, "once0": True, "once1": True}]
    assert writer.dropped_samples == 20_000 - sum(entry[0] == "sample" for entry in entries) > 0


@pytest.mark.parametrize("held", ["hdf5.save", "layout.publish"])
def test_a_report_that_is_overtaken_by_the_end_of_the_job_loses_nothing(held):
    """It is held up just before it writes the node's file, or the summary."""
    run = Running()
    code = f"""
        from remorapy.record import hdf5, layout
        from remorapy.report.build import build
        def wait(*arguments, original={held}):
            {held} = original
            input("held\\n")
            original(*arguments)
        {held} = wait
        build("out")
    """
    with subprocess.Popen(python(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as report:
        report.stdout.readline()
        assert run.end() == 3
        full = Output("out").summary
        report.communicate(b"\n")
    assert (report.returncode, full["complete"]) == (0, True)
    assert Output("out").summary == full
    (path,) = Path("out/nodes").glob("*.h5*")
    assert hdf5.read(str(path)).end == "stopped"


def test_the_log_gets_the_summary_although_a_report_was_made_meanwhile():
    run = Running()
    remorapy("report", "out")
    run.launcher.kill()
    run.end()
    wait_until(lambda: is_gone(run.agent.pid), 25)
    assert Path("log").read_text().count("REMORAPY SUMMARY") == 1


def test_signals_still_reach_the_job_after_a_failure_of_ours():
    broken = patched("from remorapy.launcher.command import Command; del Command.reap")
    job = ["sh", "-c", "trap 'exit 3' TERM; echo up; for i in $(seq 200); do sleep 0.1; done"]
    with subprocess.Popen([*broken, *job], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.readline()
        assert b"monitoring failed" in run.stderr.readline()
        run.terminate()
    assert run.returncode == 3
