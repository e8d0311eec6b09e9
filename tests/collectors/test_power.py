"""Power, energy and temperature."""

import math
import os

import pytest

from remorapy.collect.collector import Unavailable
from remorapy.record.run import Request
from rigs import records
from rigs.running import Output, remorapy
from rigs.sysroots import CRAY, RAPL, Watched, cray, hwmon, meter, rapl, run, watch, write


def _rapl(joules):
    return (
        rapl(":0", "package-0", (262_100 + joules) % 262_143)
        | rapl(":0:0", "core", joules)
        | rapl(":0:1", "dram", (65_700 + joules // 2) % 65_712, 65_712)
        | rapl(":1", "package-1", joules)
        | rapl(":1:0", "dram", joules // 2)
        | rapl(":2", "psys", 9 * joules)
        | rapl("-mmio:0", "package-0", joules)
    )


def test_rapl_wraps_and_counts_nothing_twice():
    result = run("power", _rapl(0), _rapl(40), _rapl(100))
    assert result.summary["energy_j"] == pytest.approx(300)
    assert "300 J (CPUs and memory)" in result.text


def test_cray_counters_cover_the_whole_node_and_come_first():
    def stage(n):
        return cray(energy=10**9 + 8 * n, cpu_energy=n, accel0_energy=5 * n) | _rapl(n)

    result = run("power", stage(0), stage(50))
    assert result.summary["energy_j"] == pytest.approx(400)
    assert result.summary["energy"]["covers"] == "whole node"
    assert result.job.total("power.parts") == pytest.approx(300)


def test_a_meter_is_integrated():
    result = run("power temperature", meter(0, 500) | hwmon(1, "k10temp", temp1_input=61_500), {})
    assert result.summary["energy_j"] == pytest.approx(500 * result.summary["elapsed_s"], rel=0.01)
    assert result.summary["cpu_temperature_peak_c"] == 61.5


def _grace(*levels):
    files = {}
    for number, (level, watts) in enumerate(levels):
        files |= meter(number, watts, f"{level} Power Socket 0")
    return files


@pytest.mark.parametrize(
    ("files", "covers", "total"),
    [
        (_grace(("CPU", 60), ("Grace", 90), ("Module", 600)), "CPUs, memory and GPUs", 600),
        (_grace(("CPU", 60), ("Grace", 90), ("SysIO", 5)), "CPUs and memory", 90),
        (meter(0, 400) | _rapl(0), "whole node", 400),
        (meter(0, 0) | rapl(":0", "package-0", 7), "CPUs", 7),
        (meter(0, 400, window_ms=300_000) | rapl(":0", "package-0", 7), "CPUs", 7),
        (meter(0, 400, window_ms=300_000), "whole node, as 300 s means", 400),
        (meter(0, 400) | meter(1, 190), "the highest of 2 meters", 400),
        (hwmon(0, "amd_hsmp_hwmon", power1_input=10**8), "CPUs", 100),
        (
            hwmon(0, "amd_energy", energy1_input=1, energy1_label="Ecore000")
            | hwmon(0, "amd_energy", energy2_input=5 * 10**6, energy2_label="Esocket0"),
            "CPUs",
            5,
        ),
    ],
)
def test_one_level_of_one_source_makes_the_total(files, covers, total):
    watched = watch("power", files)
    assert watched.facts["power"]["covers"] == covers
    values = [value for key, value in watched.rows[0].items() if "parts" not in key]
    assert sum(values) == pytest.approx(total)


def test_counters_that_only_root_can_read_get_one_line_and_no_figure():
    write(rapl(":0", "package-0", 1) | {f"{RAPL}:0/energy_uj": None})
    os.mkdir(f"root/{RAPL}:0/energy_uj")  # not even root can read this
    result = run("power", {})
    (warning,) = result.warnings
    assert "can't read the energy counters" in warning
    assert result.summary["energy_j"] is None
    assert "Energy" not in result.text


def test_rapl_is_refused_at_a_period_that_would_hide_wraps():
    with pytest.raises(Unavailable, match="at most 240 s"):
        Watched("power", _rapl(0), period=600)


def test_gpus_are_added_only_where_the_source_lacks_them():
    job = records.write_run("out", ["a", "b", "c"], 3600, request=Request("slurm", "7"))
    for name, covers, has_gpus in (("a", "CPUs and memory", False), ("b", "whole node", True)):
        facts = {"power": {"source": "x", "covers": covers, "has_gpus": has_gpus}}
        values = {"power.energy:node": 1000, "gpu.energy:0": 400}
        records.write_node(
            job, name, records.sample_times(3600), values, facts | {"cpus": 1, "node_cpus": 2}
        )
    records.write_node(job, "c", records.sample_times(3600), {"cpu.job": 1})
    text = " ".join(remorapy("report", "--no-html", "out").stdout.split())

    assert Output("out").summary["energy_j"] == pytest.approx(2400 * 3600)
    notes = "CPUs, memory and GPUs; whole node; 2 of 3 nodes; other jobs included"
    assert f"Energy : 2.40 kWh ({notes})" in text


def _sensor(number, name, **labelled):
    files = {}
    for index, (label, value) in enumerate(labelled.items(), 1):
        files |= {f"temp{index}_label": label.replace("_", " "), f"temp{index}_input": value}
    return hwmon(number, name, **files)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            _sensor(0, "nvme", Composite=99_000)
            | _sensor(2, "coretemp", Core_0=40_000, Package_id_0=55_000)
            | _sensor(10, "coretemp", Package_id_1=65_000),
            [55, 65],
        ),
        (_sensor(0, "k10temp", Tctl=87_000, Tdie=60_000), [60]),
        (_sensor(0, "k10temp", Tctl=-273_000), [math.nan]),
        ({f"{CRAY}/cpu0_temp": "48 C 1700000000 us\n"}, [48]),
        (
            {
                "sys/class/thermal/thermal_zone0/device/description": "Thermal Zone Skt0 TJMax",
                "sys/class/thermal/thermal_zone0/temp": 70_000,
                "sys/class/thermal/thermal_zone1/temp": 20_000,
            },
            [70],
        ),
    ],
)
def test_a_temperature_for_each_socket(files, expected):
    readings = watch("temperature", files).rows[0]
    assert list(readings.values()) == pytest.approx(expected, nan_ok=True)
