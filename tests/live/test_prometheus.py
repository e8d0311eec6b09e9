"""--prometheus, as the real node_exporter serves it."""

import contextlib
import os
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rigs import gpus
from rigs.running import MIB, REMORAPY, Output, need, python, remorapy, wait_until

EXPORTER = "prometheus-node-exporter"
HOLD = """
    import os, time
    held = b"x" * (100 << 20)
    while not os.path.exists("stop"):
        time.sleep(0.05)
    """


@pytest.fixture
def scrape():
    """Gives the samples of a name, as (labels, value) pairs."""
    need(EXPORTER)
    os.mkdir("prom")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    flags = ["--collector.disable-defaults", "--collector.textfile"]
    flags += ["--collector.textfile.directory=prom", f"--web.listen-address={address}"]
    exporter = subprocess.Popen([EXPORTER, *flags], stderr=subprocess.DEVNULL)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def samples(name):
        with contextlib.suppress(OSError):
            text = direct.open(f"http://{address}/metrics").read().decode()
            assert "node_textfile_scrape_error 0" in text
            assert 'errors_total{cause="gathering"} 0' in text
            found = (s for family in text_string_to_metric_families(text) for s in family.samples)
            return [(sample.labels, sample.value) for sample in found if sample.name == name]

    wait_until(lambda: samples("node_textfile_scrape_error"))
    yield samples
    exporter.kill()
    exporter.wait()


@contextlib.contextmanager
def job(*flags, **env):
    argv = [REMORAPY, "--no-html", "-p", "0.1", "--prometheus", "prom", *flags, *python(HOLD)]
    with subprocess.Popen(argv, env=os.environ | env, umask=0o077) as process:
        try:
            yield process
        finally:
            Path("stop").touch()


def test_two_commands_of_a_job_are_served_until_they_end(scrape):
    job_id = '7"a\\b'
    with job(PBS_JOBID=job_id), job(PBS_JOBID=job_id):
        wait_until(
            lambda: sum(v > 100 * MIB for _, v in scrape("remora_memory_physical_bytes")) > 1
        )
        times = set()
        while len(times) < 10:  # never half a file, however often it is replaced
            held = scrape("remora_memory_physical_bytes")
            assert [labels["hpc_job"] for labels, _ in held] == [job_id] * 2
            assert all(100 * MIB < value < 150 * MIB for _, value in held)
            times.add(scrape("remora_updated_timestamp_seconds")[0][1])
        cpus = {labels["cpu"] for labels, _ in scrape("remora_cpu_core_seconds_total")}
        assert len(cpus) == os.cpu_count()
        assert {path.stat().st_mode & 0o777 for path in Path("prom").glob("*.prom")} == {0o644}
    assert os.listdir("prom") == []
    assert scrape("remora_memory_physical_bytes") == []


def test_the_file_of_a_killed_agent_goes_with_the_next_run():
    os.mkdir("prom")
    Path("prom/remora_theirs.prom").write_text("theirs 1\n")
    with job():
        (path,) = wait_until(
            lambda: set(Path("prom").glob("*.prom")) - {Path("prom/remora_theirs.prom")}
        )
        os.kill(int(path.read_text().partition(" as process ")[2].split()[0]), signal.SIGKILL)
    assert path.exists()
    remorapy(
        "--no-html", "--prometheus", "prom", "sh", "-c", f"while [ -e {path} ]; do sleep 0.1; done"
    )
    assert [path.name for path in Path("prom").glob("*.prom")] == ["remora_theirs.prom"]


def test_a_folder_that_cannot_be_written_costs_one_line():
    Path("file").touch()
    result = remorapy("--no-html", "-p", 0.1, "--prometheus", "file/prom", "sleep", 1)
    (warning,) = result.warnings
    assert "file/prom" in warning
    assert result.summary["complete"]


def test_gpus_have_the_names_units_and_labels_of_dcgm_exporter(scrape, tmp_path):
    readings = {"util": 87, "temperature0": 85, "power_mw": 350_000, "clock1": 1755, "gpm2": 96}
    readings |= {"memory_used": 2048 * MIB, "energy_mj": 123_000}
    node = gpus.Node(gpus.build(tmp_path), [gpus.card("spin", **readings)])
    expected = {
        "DEV_GPU_UTIL": 87,
        "DEV_GPU_TEMP": 85,
        "DEV_POWER_USAGE": 350,
        "DEV_SM_CLOCK": 1755,
        "DEV_FB_USED": 2048,
        "DEV_TOTAL_ENERGY_CONSUMPTION": 123_000,
        "PROF_SM_ACTIVE": 0.96,
    }
    flags = ["-o", "job", *node.options, "--alert", "gpu.temperature>80"]
    with job(*flags, CUDA_VISIBLE_DEVICES="0", **node.env):
        ((labels, _),) = wait_until(lambda: scrape("DCGM_FI_PROF_SM_ACTIVE"))
        assert {name: scrape(f"DCGM_FI_{name}")[0][1] for name in expected} == expected
    assert (labels["gpu"], labels["UUID"]) == ("0", gpus.uuid(0))
    assert (labels["modelName"], labels["Hostname"]) == (gpus.card()["name"], labels["hostname"])
    (alert,) = Output("job").summary["alerts"]
    assert (alert["value"], alert["shown"]) == (85, "85 C (GPU 0)")
