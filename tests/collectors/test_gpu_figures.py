"""The arithmetic on GPU readings, and its place in the summary."""

import json
import math
import random
from types import SimpleNamespace

import pytest

from remorapy.collect.gpu import allocation, flops
from remorapy.collectors.gpu import Gpu
from remorapy.job.model import assemble
from remorapy.record.run import Request
from remorapy.report import build, text
from rigs import records
from rigs.gpus import uuid
from rigs.running import Output, remorapy


def test_many_gpus_take_no_more_lines_and_sums_cover_them_all():
    nodes, time_s = [f"g{n:03}" for n in range(40)], records.sample_times(20)
    run = records.write_run("out", nodes, 20, request=Request("slurm", "7", gpus=160))
    about = {"name": "NVIDIA H100", "peak_flops": {"fp32_active": 50e12}}
    facts = {"gpus": [about | {"instance": str(n), "uuid": uuid(n)} for n in range(4)]}
    each = {"util": 0.9, "sm_active": 0.8, "fp32_active": 0.5, "flops": 25e12}
    values = {f"gpu.{name}:{n}": value * (n < 3) for name, value in each.items() for n in range(4)}
    for name in nodes[1:]:
        records.write_node(run, name, time_s, values, facts)
    assert remorapy("report", "--no-html", "out").returncode == 0

    lines = [line for line in Output("out").text.splitlines() if line.startswith(" GPU")]
    assert [line.partition(" : ")[2] for line in lines] == [
        "156 x NVIDIA H100, 39 idle",
        "68% (0% to 90%), SMs 60%",
        "2925 TFLOP/s as FP32, 38% of peak",
        "4 of 160 allocated, on g000",
    ]


def test_tensor_work_of_unknown_kind_gives_no_rate():
    widths = flops.per_cycle("NVIDIA A100-SXM4-40GB", (8, 0), 6912)
    values = {"sm_clock": 1410e6, "tensor_active": 1.0, "fp32_active": 0.0}
    assert math.isnan(flops.rate(widths, values))
    fp64 = values | {"hmma_active": 0.0, "imma_active": 0.0}
    assert flops.rate(widths, fp64) == pytest.approx(19.5e12, rel=0.01)


@pytest.mark.parametrize(
    ("name", "capability", "cores", "mhz", "fp32", "tensor"),
    [  # TFLOP/s, from the data sheets
        ("Tesla V100-SXM2-32GB", (7, 0), 5120, 1530, 15.7, 125),
        ("Tesla T4", (7, 5), 2560, 1590, 8.1, 65),
        ("NVIDIA A100 80GB PCIe", (8, 0), 6912, 1410, 19.5, 312),
        ("NVIDIA A40", (8, 6), 10752, 1740, 37.4, 149.7),
        ("NVIDIA L4", (8, 9), 7424, 2040, 30.3, 121),
    ],
)
def test_full_pipes_give_the_data_sheets_rates(name, capability, cores, mhz, fp32, tensor):
    widths = flops.per_cycle(name, capability, cores)
    rates = [widths[pipe] * mhz / 1e6 for pipe in ("fp32_active", "hmma_active")]
    assert rates == pytest.approx([fp32, tensor], rel=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_any_spelling_of_a_list_selects_the_same_gpus(seed):
    rng = random.Random(seed)
    cards = [SimpleNamespace(index=n, uuid=uuid(n), facts={}) for n in range(12)]
    chosen = rng.sample(cards, rng.randrange(12))
    words = [rng.choice([str(c.index), c.uuid[: rng.randrange(7, 41)]]) for c in chosen]
    words += rng.choice([[], [rng.choice(["-1", "12", "", "NoDevFiles", "GPU-"]), "0"]])
    value = rng.choice([",", " , "]).join(rng.choice([w, w.upper(), w.lower()]) for w in words)
    assert allocation.listed(cards, value) == sorted(chosen, key=lambda c: c.index)


@pytest.mark.parametrize("seed", range(30))
def test_whatever_is_unknown_the_summary_is_whole_and_invents_nothing(seed):
    rng = random.Random(seed)
    names = [metric.name for metric in rng.sample(Gpu.metrics, rng.choice([1, 10, 30, 35]))]
    count = rng.randint(1, 3)
    values = {f"{m}:{n}": rng.choice([0, 1, 1, math.nan]) for m in names for n in range(count)}
    peak_flops = rng.choice([{}, {"fp32_active": 1e12, "dfma_active": 1e12}])
    about = {"name": "GPU " * 30, "shared": rng.random() < 0.5, "peak_flops": peak_flops}
    facts = {"gpus": [about | {"instance": str(n), "uuid": uuid(n)} for n in range(count)]}
    run = records.write_run("out", ["n1"], 5)
    records.write_node(run, "n1", records.sample_times(5), values, facts)
    job = assemble("out")
    summary = build.conclude(job)

    json.dumps(summary, allow_nan=False)
    assert max(map(len, text.render(job, summary, with_page=False).splitlines())) <= 80
    for gpu in summary["gpus"]:
        for name in ("util", "sm_active", "tensor_active", "dram_active"):
            given = values.get(f"gpu.{name}:{gpu['instance']}", math.nan)
            assert gpu[name] is None or gpu[name] == given
