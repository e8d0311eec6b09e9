"""--alert, and monitor.txt."""

import math
import os
import random
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from remorapy.agent.watch.alerts import MAX_LINES
from remorapy.agent.watch.meters import Meter
from remorapy.collect.processes.membership import Role
from remorapy.record.metric import Metric
from remorapy.record.node import Raw
from remorapy.reduce.samples import derive
from remorapy.settings import alerts
from remorapy.units import quantity
from rigs.running import MIB, python, remorapy

# Holds 150 MiB twice: each time until the alert is in the log, and a while longer.
TWICE = """
    import os, time
    def samples():
        return sum(len(open(f"{os.environ['REMORA_RUN_DIR']}/{name}").readlines())
            for name in os.listdir(os.environ["REMORA_RUN_DIR"]) if name == "monitor.txt")
    for size in (150 << 20, 0, 150 << 20):
        held = b"x" * size
        seen = samples()
        while samples() < seen + 4:
            time.sleep(0.02)
        os.write(2, b"next\\n")
    """


def test_one_line_for_each_crossing_while_the_job_runs():
    rules = ["--alert", "Memory.Physical > 100 mb", "--alert", "memory.physical>1T"]
    result = remorapy("-p", 0.2, *rules, *python(TWICE), env={"REMORA_MODE": "monitor"})

    order = [line.partition(" on ")[0] for line in result.stderr.splitlines()[:5]]
    assert order == ["remorapy: alert", "next", "next", "remorapy: alert", "next"]
    assert len(result.warnings) == 2
    first, second = result.summary["alerts"]
    assert (first["rule"], first["unit"]) == ("Memory.Physical > 100 mb", "B")
    assert (first["metric"], [first["node"]]) == ("memory.physical", list(result.summary["nodes"]))
    assert 100 * MIB < first["value"] <= result.summary["memory_peak_bytes"]
    assert 0 < first["time_s"] < second["time_s"] < result.summary["elapsed_s"]
    assert "Alert Memory.Physical > 100 mb: 2 times" in result.text

    lines = (result.directory / "monitor.txt").read_text().splitlines()
    held = [float(re.search(r"memory +([\d.]+) MiB", line)[1]) for line in lines]
    assert min(held) < 50 < 150 < max(held) < 200


def test_from_any_node_and_from_the_config(cluster):
    cluster.write("site.toml", 'alert = ["no.such>1", "processes.count>=6"]')
    crowd = "[ $SLURMD_NODENAME != n3 ] || for i in 1 2 3 4 5 6; do sleep 3 & done; wait"
    variables = "REMORA_SITE_CONFIG=site.toml REMORA_MODE=MONITOR"
    result = cluster.job(f"{variables} remorapy --no-html -p 0.5 srun sh -c '{crowd}'", "-N3")
    ignored, alert = result.warnings
    assert "there is no metric no.such" in ignored
    assert re.fullmatch(r"remorapy: alert on n3 at .*: processes.count>=6, now [67]", alert)
    assert [alert["node"] for alert in result.summary["alerts"]] == ["n3"]
    lines = (result.directory / "monitor.txt").read_text().splitlines()
    assert {line.split()[2] for line in lines} == {"n1", "n2", "n3"}


def test_the_start_and_the_end_of_a_job_are_no_crossing():
    result = remorapy("--no-html", "-p", 0.3, "--alert", "processes.count<1", "sleep", 1.05)
    assert (result.warnings, result.summary["alerts"]) == ([], [])


def test_a_rule_that_nothing_measures_says_so():
    result = remorapy("--no-html", "--collectors", "cpu", "--alert", "io.read>1G/s", "sleep", 0.5)
    (warning,) = result.warnings
    assert "can't check io.read>1G/s" in warning


def test_a_value_that_hovers_does_not_flood_the_log():
    Path("root/proc").mkdir(parents=True)
    flap = f"""
        import os, time
        spool = os.environ["REMORA_RUN_DIR"] + "/nodes/" + os.uname().nodename.split(".")[0]
        for turn in range(100 * {MAX_LINES}):
            with open("root/proc/new", "w") as file:
                print("MemAvailable:", 1 + 9999 * (turn % 2), "kB", file=file)
            os.replace("root/proc/new", "root/proc/meminfo")
            time.sleep(0.011)
            # In two parts, since the spool has this command too.
            if b"alerts_" + b"unlisted" in open(spool + ".spool", "rb").read():
                break
        """
    flags = ["--no-html", "-p", 0.01, "--sysroot", "root", "--collectors", "memory"]
    result = remorapy(*flags, "--alert", "memory.available<1M", *python(flap))
    assert len(result.warnings) == len(result.summary["alerts"]) == MAX_LINES
    assert "only counted" in result.warnings[-1]
    assert result.summary["alerts_unlisted"] >= 1
    assert f"{MAX_LINES}+ times" in result.text


@pytest.mark.parametrize(
    ("rule", "hint"),
    [
        ("memory>1G", "nearest are memory.physical"),
        ("gpu.temprature>80", "nearest are gpu.temperature"),
        ("DCGM_FI_DEV_GPU_TEMP>80", "nearest are gpu.temperature"),
        ("memory.physical>200W", "500M or 4G"),
        ("gpu.temperature>80G", "in C"),
        ("gpu.util<10", "90%"),
        ("gpu.power>1e999", "in W"),
        ("gpu.temperature", "in quotes"),
        ("memory.physical:0>1G", "one value a node"),
        ("x" * 5000 + ">1", "longer than"),
    ],
    ids=lambda text: text[:24],
)
def test_a_wrong_rule_is_refused_before_the_job(rule, hint):
    result = remorapy("--alert", rule, "touch", "ran")
    assert (result.returncode, os.listdir()) == (2, [])
    assert hint in result.stderr


def test_values_read_back_as_printed():
    rng = random.Random(1)
    for metric in alerts._declared().values():
        value = rng.uniform(0.5, 1) if metric.shown_unit == "ratio" else 2 ** rng.uniform(7, 9.9)
        value *= 1e6 if metric.shown_unit in ("B", "B/s", "Hz", "FLOP/s") else 1
        shown = quantity(value, metric.shown_unit)
        assert alerts.parse(f"{metric.name}>{shown}").limit == pytest.approx(value, rel=0.01)


def test_the_agents_rates_are_those_of_the_report():
    rng = random.Random(2)
    metric = Metric("a.b", "J", "counter", "node", "", scale=0.5, max_rate=200)
    collector = SimpleNamespace(metrics=[metric], wraps={"a.b": 1000}, ceilings={}, every_s=0)
    job = SimpleNamespace(bystander_cpu_ns={Role.STRAY: 0}, totals=[0])
    settings = SimpleNamespace(period=1)
    host = SimpleNamespace(job=job, settings=settings, elapsed_s=lambda: 0, stopping=False)
    for _ in range(50):
        counts = np.cumsum([rng.choice([0, 30, 300, 450, 700]) for _ in range(30)]) % 1000.0
        seen = []
        meter = Meter(host, {"a.b"}, seen.extend)
        for now_s, count in enumerate(counts):
            meter.take(collector, now_s, {"a.b": count})
        raw = Raw(metric, "a", [""], np.arange(30.0), counts[:, None], np.r_[1000.0], np.zeros(1))
        assert math.isnan(seen[0].now)
        np.testing.assert_allclose([value.now for value in seen[1:]], derive(raw).values[:, 0])
        assert (np.diff([value.level for value in seen]) >= 0).all()
