"""The rules about CPUs, both ways, on generated records."""

import random

import numpy as np
import pytest

from remorapy.record.run import Request
from rigs.verdicts import FAILED, GIB, SLURM, TIME_S, judge, node, process, ranks, until

NO_REQUEST = Request()


def idle():
    return node([], {"cpu.job": 0.001})


def test_healthy_jobs_get_nothing():
    chance = random.Random(6)
    for _ in range(15):
        noise = np.array([chance.uniform(0.85, 1) for _ in TIME_S])
        nodes = [
            node(
                ranks([chance.uniform(0.85, 1) for _ in range(8)], 8 * n),
                {"cpu.job": 8 * noise, "memory.physical": noise * chance.uniform(9, 14) * GIB},
            )
            for n in range(chance.randint(1, 4))
        ]
        assert judge(*nodes).ids == []


def test_one_rank_a_core_on_an_smt_node_is_healthy():
    assert judge(node(cpus=16, node_cpus=16, cpu_ids=list(range(16)))).ids == []


def test_low_efficiency():
    assert judge(node(ranks([0.7] * 8))).ids == []
    verdict = judge(node(ranks([0.5] * 8)))
    assert verdict.ids == ["low-cpu-efficiency"]
    assert "50% of its 8 cores" in verdict.text


def test_too_few_threads_are_told_the_number_of_cores_to_ask_for():
    request = SLURM._replace(tasks=1, cpus_per_task=8)
    assert "--cpus-per-task=4" in judge(node([process(0, 3, threads=3)]), request=request).text


def test_cores_that_others_took_are_not_the_jobs_fault():
    assert judge(node(ranks([0.5] * 8, waiting=0.5))).ids == []
    uneven = ranks([1] * 2) + ranks([0.3] * 6, 2, waiting=0.7)
    assert judge(node(uneven)).ids == []


def test_cores_that_the_scripts_other_commands_use_are_not_idle():
    beside = {"cpu.neighbours": 7, "cpu.cgroup": 8, "cpu.user": 8}
    assert judge(node([process()], beside)).ids == []


def test_a_lower_bound_does_not_show_low_efficiency():
    assert judge(node(ranks([0.3] * 8), {"cpu.user": 8}), launch="ssh").ids == []


def test_the_nodes_own_counter_is_an_upper_bound_only_on_a_node_that_is_not_shared():
    seen = ranks([0.3] * 8), {"cpu.user": 2.79}
    assert "at most 35%" in judge(node(*seen), launch="ssh")["low-cpu-efficiency"]["message"]
    assert judge(node(*seen, node_cpus=64), launch="ssh").ids == []


def test_utilization_needs_20_samples():
    for samples, ids in ((19, []), (20, ["low-cpu-efficiency"])):
        brief = node(ranks([0.5] * 8), time_s=np.linspace(0, 1000, samples))
        assert judge(brief).ids == ids


@pytest.mark.parametrize(
    ("scheduler", "environment", "words"),
    [
        ("slurm", {}, "--ntasks=1 --cpus-per-task=1"),
        ("pbs", {"NCPUS": "8"}, "-l select=1:ncpus=1"),
        ("sge", {"NSLOTS": "8"}, "no -pe"),
        ("lsf", {"LSB_DJOB_NUMPROC": "8"}, "-n 1"),
    ],
)
def test_a_serial_job_in_each_schedulers_terms(scheduler, environment, words):
    verdict = judge(node([process()]), request=Request(scheduler), environment=environment)
    assert verdict.ids == ["serial-job"]
    assert words in verdict.text


def test_a_serial_job_that_asked_for_one_core_or_for_nothing_is_healthy():
    assert judge(node([process()], cpus=1, cores=1)).ids == []
    assert judge(node([process()]), request=NO_REQUEST).ids == []
    assert judge(node([process()]), request=Request("sge"), environment={"NSLOTS": "1"}).ids == []
    assert judge(node([process()]), request=Request("pbs")).ids == []  # its request is unknown


def test_a_job_with_a_parallel_stage_is_not_serial():
    staged = node([process(cores=1.1, threads=8)], {"cpu.job": until(100, 8, 0.3)})
    assert judge(staged).ids == ["low-cpu-efficiency"]


def test_fewer_cores_must_not_take_the_memory_away():
    request = SLURM._replace(memory_option="--mem-per-cpu", memory_option_bytes=2 * GIB)
    assert "--mem=16G in place of --mem-per-cpu" in judge(node([process()]), request=request).text


def test_an_idle_node_hides_its_symptoms():
    nodes = node(), node(ranks([1] * 8, 8)), idle(), idle()
    verdict = judge(*nodes, request=SLURM._replace(tasks=32))
    assert verdict.ids == ["idle-node"]
    assert "c[103-104] were idle: 16 ranks fill only 2 of 4 nodes." in verdict.text
    assert "Use --nodes=2 --ntasks=16," in verdict.text


def test_a_node_reached_by_ssh_is_idle_if_all_of_it_was():
    options = {"launch": "ssh", "request": Request("pbs")}
    assert "-l select=1," in judge(node(), idle(), **options)["idle-node"]["advice"]
    assert judge(node(), node([], {"cpu.user": 8}), **options).ids == []


def test_a_node_with_no_record_or_a_short_one_is_not_idle():
    assert judge(node(), None).ids == []
    assert judge(node(), node([], {"cpu.job": 0}, None, TIME_S[:30])).ids == []


def test_imbalance_of_ranks():
    assert judge(node(ranks([1] * 7 + [0.01]))).ids == []  # one only coordinates
    verdict = judge(node(ranks([0.4] * 7 + [1])))
    assert verdict.ids == ["load-imbalance"]
    assert "Rank 7 computed for 16.7 min" in verdict.text
    assert judge(node(ranks([1] + [0.001] * 7))).ids == ["load-imbalance"]  # and not serial


def test_imbalance_of_nodes():
    verdict = judge(node(), node(ranks([1] * 2, 8)))
    assert verdict.ids == ["load-imbalance"]
    assert "c102 only 2" in verdict.text
    assert "--ntasks-per-node=5" in verdict.text


def test_ranks_whose_work_is_in_unseen_children_are_not_imbalanced():
    assert judge(node(ranks([1] + [0.01] * 7), {"cpu.job": 8})).ids == []


def test_oversubscription():
    verdict = judge(node(ranks([2] * 4, threads=8, waiting=0.75)))
    assert verdict.ids == ["oversubscribed"]
    assert "32 threads competed for 8 CPUs" in verdict.text
    assert "OMP_NUM_THREADS=2" in verdict.text
    assert "at most 8 ranks" in judge(node(ranks([0.5] * 16, waiting=0.5))).text
    assert judge(node(ranks([1] * 8, threads=40))).ids == []  # threads that sleep


def test_pinning():
    pinned = [process(rank, cpus=str(rank)) for rank in range(8)]
    assert judge(node(pinned)).ids == []
    verdict = judge(node(ranks([0.125] * 8, cpus="0", waiting=0.875)))
    assert verdict.ids == ["bad-pinning"]
    assert "8 processes were pinned to CPU 0, while 7 other CPUs" in verdict.text
    verdict = judge(node([process(0, cpus="0", threads=8, waiting=0.875)]))
    assert "srun --cpus-per-task=8" in verdict["bad-pinning"]["advice"]


def test_a_stall_hides_the_time_limit_that_it_ran_into():
    hung = node(ranks([0.3] * 8), {"cpu.job": until(300, 8)}, end=None)
    verdict = judge(hung, ending=None, request=SLURM._replace(time_limit_s=1000))
    assert verdict.ids == ["stalled"]
    assert "stopped after 5 min" in verdict.text
    assert "More time would not help" in verdict.text


def test_a_running_job_on_a_workstation_can_stall():
    hung = node([process(cores=0.3)], {"cpu.job": until(300, 1), "cpu.user": 6}, end=None)
    assert judge(hung, ending=None, request=NO_REQUEST).ids == ["stalled"]


@pytest.mark.parametrize(
    "values",
    [
        {"cpu.job": until(300, 8) + until(900, 0, 8)},  # it came back
        {"cpu.job": until(900, 8)},  # a short wait at the end
        {"cpu.job": until(300, 8), "io.write": 1e8},  # it is writing
        {"cpu.job": until(300, 8), "lustre.metadata:/scratch": 400},  # it is deleting files
        {"cpu.job": until(100, 8) + until(500, 0, 8) - until(600, 0, 8)},  # it paused before
        {"cpu.job": until(10, 1)},  # it never worked
    ],
)
def test_what_is_not_a_stall(values):
    assert "stalled" not in judge(node(values=values), ending=FAILED)
