"""The rules about memory and time, both ways, on generated records."""

import random
import re

import numpy as np
import pytest

from remorapy.record.run import Request
from remorapy.units import parse_bytes
from rigs.verdicts import (
    FAILED,
    GIB,
    KILLED,
    MIB,
    SLURM,
    TIME_S,
    judge,
    node,
    process,
    ranks,
    until,
)

ROOMY = SLURM._replace(time_limit_s=86400)
PER_CPU = SLURM._replace(memory_option="--mem-per-cpu", memory_option_bytes=2 * GIB)


def holding(amount, **more):
    return node(ranks([1] * 8, memory_peak_bytes=100 * MIB), {"memory.physical": amount}, **more)


def test_out_of_memory_names_the_users_option():
    killed = node(values={"memory.physical": 15.9 * GIB, "memory.oom_kills": until(990, 0, 0.1)})
    verdict = judge(killed, ending=KILLED, request=PER_CPU)
    assert verdict.ids == ["out-of-memory"]
    assert verdict["out-of-memory"]["severity"] == "critical"
    assert "--mem-per-cpu=4G" in verdict.text
    assert "mem=32GB in -l select" in judge(killed, ending=KILLED, request=Request("pbs")).text


def test_more_memory_than_a_node_has_is_not_suggested():
    killed = holding(61 * GIB, memory_limit_bytes=62 * GIB)
    verdict = judge(killed, ending=KILLED, request=SLURM._replace(memory_option_bytes=62 * GIB))
    assert "probably ran out of memory" in verdict.text
    assert "more nodes" in verdict.text


def test_a_kill_with_memory_to_spare_is_not_out_of_memory():
    assert judge(ending=KILLED).ids == []


def test_near_the_limit():
    assert judge(holding(14 * GIB)).ids == []
    verdict = judge(holding(15.2 * GIB))
    assert verdict.ids == ["memory-near-limit"]
    assert "95% of the limit" in verdict.text
    assert "--mem=20G" in verdict.text


def test_others_memory_on_a_shared_node_is_not_near_a_limit():
    values = {"cpu.job": 0, "cpu.user": 8, "memory.available": GIB}
    whole = SLURM._replace(whole_nodes=True)
    verdict = judge(node([], values), launch="ssh", request=whole)
    assert "more nodes" in verdict["memory-near-limit"]["advice"]
    assert judge(node([], values), launch="ssh").ids == []


def test_growth_tells_when_the_limit_would_be_hit():
    verdict = judge(holding(GIB + TIME_S * 5 * MIB))
    assert verdict.ids == ["memory-growth"]  # and no advice to ask for less
    assert "300 MiB/min" in verdict.text
    assert "16 GiB in a run of 51.2 min" in verdict.text


@pytest.mark.parametrize(
    "amount",
    [
        np.minimum(TIME_S, 600) * 20 * MIB,  # it levels off
        until(500, 5 * GIB, 12 * GIB),
        TIME_S % 190 * 60 * MIB,
        9 * GIB + TIME_S * 0.1 * MIB,  # too slow to matter
    ],
)
def test_what_is_not_growth(amount):
    assert judge(holding(amount)).ids == []


def test_less_memory_is_the_upper_bound_and_a_fifth():
    values = {"memory.physical": 2 * GIB, "memory.peak_upper": 5 * GIB}
    verdict = judge(node(values=values))
    assert verdict.ids == ["memory-overrequested"]
    assert "--mem=6G is enough" in verdict.text


def test_a_step_of_one_task_keeps_enough_memory_per_cpu():
    request = PER_CPU._replace(memory_option_bytes=6 * GIB)
    large = [*ranks([1] * 7, memory_peak_bytes=MIB), process(7, memory_peak_bytes=2.5 * GIB)]
    uneven = node(large, {"memory.physical": 3 * GIB}, memory_limit_bytes=48 * GIB)
    assert "--mem-per-cpu=3G" in judge(uneven, request=request).text


def test_a_brief_earlier_command_keeps_its_memory():
    request = SLURM._replace(elapsed_before_s=60)
    for peak, text in ((5 * GIB, "--mem=6G"), (15 * GIB, ""), (None, "")):
        values = {"memory.physical": GIB, "memory.cgroup_peak": peak}
        assert (
            "".join(re.findall(r"--mem=\w+", judge(node(values=values), request=request).text))
            == text
        )


def test_suggested_memory_always_holds_the_peak():
    chance = random.Random(3)
    for _ in range(20):
        peaks = [chance.uniform(0.01, 7) * GIB for _ in range(chance.randint(1, 3))]
        option, parts = chance.choice([("--mem", 1), ("--mem-per-cpu", 8), ("--mem-per-gpu", 2)])
        request = SLURM._replace(memory_option=option, memory_option_bytes=16 * GIB // parts)
        advice = judge(*map(holding, peaks), request=request)["memory-overrequested"]["advice"]
        suggested = parts * parse_bytes(re.match(rf"{option}=(\w+)", advice)[1])
        assert 1.2 * max(peaks) <= suggested <= 1.35 * max(peaks) + GIB


def test_less_time():
    verdict = judge(request=ROOMY)
    assert verdict.ids == ["time-overrequested"]
    assert "--time=0:30:00" in verdict.text
    assert judge(request=SLURM._replace(time_limit_s=3600)).ids == []


@pytest.mark.parametrize(
    "change",
    [
        {"ending": FAILED},
        {"ending": None},
        {"ending": {"exit_code": 0, "signal": None, "company": True}},
        {"request": ROOMY._replace(array_task=True)},
        {"request": ROOMY._replace(elapsed_before_s=600)},
        {"request": ROOMY._replace(elapsed_before_s=None)},
        {"request": Request()},
        {"environment": {"SLURM_RESTART_COUNT": "1"}},
        {"environment": {"SLURM_JOB_NUM_NODES": "2"}},
        {"nodes": [holding(GIB), None]},
        {"nodes": [holding(GIB, end=None)]},
        {"nodes": [holding(GIB, terminated=True)]},
        {"nodes": [holding(GIB, time_s=TIME_S[::10])]},
    ],
)
def test_advice_must_not_kill_the_next_job(change):
    options = {"request": ROOMY, "nodes": [holding(GIB)]}
    assert judge(holding(GIB), request=ROOMY).ids == ["memory-overrequested", "time-overrequested"]
    options |= change
    assert judge(*options.pop("nodes"), **options).ids == []


def test_no_advice_on_memory_for_whole_nodes_or_an_unknown_peak():
    assert judge(holding(GIB), request=SLURM._replace(whole_nodes=True)).ids == []
    everything = SLURM._replace(memory_option_bytes=62 * GIB)
    assert judge(holding(GIB, memory_limit_bytes=62 * GIB), request=everything).ids == []
    assert judge(holding(GIB, accounts_exact=False)).ids == []


def test_the_time_limit():
    stopped = {"ending": {"exit_code": None, "signal": 15}}
    verdict = judge(request=SLURM._replace(time_limit_s=1000), **stopped)
    assert verdict.ids == ["time-limit"]
    assert "--time=0:35:00" in verdict.text
    assert "-l walltime=0:35:00" in judge(request=Request("pbs", "7", 1000), **stopped).text
    assert judge(**stopped).ids == []
    assert judge(request=SLURM._replace(time_limit_s=1020))["time-limit"]["severity"] == "warning"


def test_swapping():
    thrashing = {"memory.swapped_in": 20 * MIB}
    assert judge(node(values=thrashing)).ids == ["swapping"]
    assert judge(node(values={"memory.swapped_out": 20 * MIB, "memory.swapped_in": 0})).ids == []
    assert judge(node(values=thrashing, node_cpus=64)).ids == []
    assert judge(node(values={"memory.swap": 8 * GIB}, node_cpus=64)).ids == ["swapping"]


def test_numa():
    def sockets(first_gib, busy, **facts):
        values = {"numa.anonymous:0": first_gib * GIB, "numa.anonymous:1": (10 - first_gib) * GIB}
        values |= {f"cpu.core:{cpu}": float(cpu < busy) for cpu in range(8)}
        layout = {"0": {"cpus": "0-3"}, "1": {"cpus": "4-7"}}
        return judge(node(ranks([1] * busy), values, numa_nodes=layout, **facts))

    assert sockets(9.5, 8).ids == ["numa-imbalance"]
    assert sockets(5.5, 8).ids == []
    assert "numa-imbalance" not in sockets(9.5, 4)  # the work is where the memory is
    assert sockets(9.5, 8, node_cpus=64).ids == []
