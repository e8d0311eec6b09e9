"""The rules about GPUs, both ways. The loads have the readings of an H100 under PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from remorapy.record.run import Request
from rigs import gpus
from rigs.running import Output
from rigs.verdicts import GIB, MIB, SLURM, TIME_S, judge, node, process, until

ONE_GPU = SLURM._replace(gpus=1, tasks=1)
FIELDS = ("util", "sm_active", "tensor_active", "fp32_active", "dram_active", "pcie_received")
IDLE = (0, 0, 0, 0, 0, 0)
FP16 = (1, 0.964, 0.936, 0, 0.244, 14 * MIB)
FP32 = (1, 0.969, 0, 0.772, 0.068, 4 * MIB)
TINY_KERNELS = (0.38, 0.0003, 0, 0, 0, 227 * MIB)
ONE_THREAD = (1, 0.008, 0, 0, 0, 0)


def with_gpus(*loads, cores=1, values=None, card=None, **facts):
    """One process drives them, on 8 cores."""
    readings = {
        f"gpu.{field}:{number}": value
        for number, load in enumerate(loads)
        for field, value in zip(FIELDS, load, strict=False)
    }
    card = {"allocated": True, "has_tf32": True, "pcie_link_bytes_per_s": 63e9} | (card or {})
    cards = [card | {"instance": str(n), "uuid": f"GPU-{n}"} for n in range(len(loads))]
    return node([process(0, cores)], readings | (values or {}), gpus=cards, **facts)


@pytest.mark.parametrize(
    ("load", "ids"),
    [
        (FP16, []),
        ((1, 0.964, 0.931, 0.001, 0.262, 13 * MIB), []),  # TF32
        ((1, 0.985, 0.970, 0, 0.145, 8 * MIB), []),  # FP64
        ((0.99, 0.972, 0.909, 0.231, 0.277, 17 * MIB), []),  # FP8
        ((1,), []),  # a card without profiling fields
        (IDLE, ["gpu-idle"]),
        (FP32, ["tensor-cores-unused"]),
        ((1, 0.992, 0, 0.008, 0.906, 22 * MIB), ["gpu-memory-bound"]),  # vector addition
        (ONE_THREAD, ["gpu-underfilled"]),
        (TINY_KERNELS, ["cpu-bound-gpu"]),
        ((0.13, 0, 0, 0, 0.002, 5147 * MIB), ["gpu-transfer-bound"]),  # from pageable memory
        ((1, 0, 0, 0, 0.014, 48851 * MIB), ["gpu-transfer-bound"]),  # from pinned memory
        ((*FP16[:5], 20 * GIB), []),  # copies that overlap with kernels
    ],
)
def test_known_loads(load, ids):
    assert judge(with_gpus(load), request=ONE_GPU).ids == ids


def test_the_command_on_replayed_loads(tmp_path):
    library = gpus.build(tmp_path)
    expected = {"bf16": [], "int8": [], "fp32": ["tensor-cores-unused"], None: ["gpu-idle"]}
    expected |= {"add": ["gpu-memory-bound"], "spin": ["gpu-underfilled"]}
    expected |= {"pageable": ["gpu-transfer-bound"], "pinned": ["gpu-transfer-bound"]}

    def findings(load):
        machine = gpus.Node(library, [gpus.card(load)], f"{load}")
        machine.run(f"{gpus.on_gpu()}; samples 21", "-o", f"{load}/out")
        return Output(f"{load}/out").findings

    with ThreadPoolExecutor(len(expected)) as pool:
        assert dict(zip(expected, pool.map(findings, expected), strict=True)) == expected


def test_a_slow_start_does_not_make_a_gpu_wait_on_the_cpu():
    late = [until(600, 0, value) for value in FP16]
    assert judge(with_gpus(late), request=ONE_GPU).ids == []


def test_a_gpu_that_waits_on_something_else_than_a_core():
    assert judge(with_gpus(TINY_KERNELS, cores=0.4), request=ONE_GPU).ids == []
    verdict = judge(with_gpus([value / 10 for value in FP16], cores=0.2), request=ONE_GPU)
    assert verdict.ids == ["gpu-idle"]
    assert "busy only 10% of the time" in verdict.text


def test_an_idle_gpu_names_the_users_option():
    verdict = judge(with_gpus(IDLE), request=ONE_GPU, environment={"SLURM_GPUS_PER_NODE": "1"})
    assert "drop --gpus-per-node" in verdict.text


def test_a_workstations_gpu_may_idle_unless_the_job_took_it():
    assert judge(with_gpus(IDLE, card={"allocated": False}), request=Request()).ids == []
    holding = with_gpus(IDLE, values={"gpu.memory_job:0": GIB}, card={"allocated": False})
    assert judge(holding, request=Request()).ids == ["gpu-idle"]


def test_idle_cores_are_no_fault_beside_a_gpu_that_could_not_be_read():
    assert judge(node([process()]), request=ONE_GPU).ids == []


def test_a_gpu_at_work_is_no_stall_and_no_idle_node():
    resting = with_gpus(FP16, values={"cpu.job": until(300, 1)})
    assert judge(resting, request=ONE_GPU).ids == []
    two = SLURM._replace(gpus=2)
    assert judge(with_gpus(FP16), with_gpus(FP16, cores=0.001), request=two).ids == []
    assert judge(with_gpus(FP16), with_gpus(IDLE, cores=0), request=two).ids == ["idle-node"]


def test_one_gpu_of_four_does_the_work():
    four = SLURM._replace(gpus=4)
    assert judge(with_gpus(FP16, FP16, FP16, FP16), request=four).ids == []
    verdict = judge(with_gpus(IDLE, FP16, IDLE, IDLE), request=four)
    assert verdict.ids == ["gpu-imbalance"]
    assert "1 of 4 GPUs" in verdict.text
    assert "--gres=gpu:1" in verdict.text


def test_no_tensor_cores_to_use():
    assert judge(with_gpus(FP32, card={"has_tf32": False}), request=ONE_GPU).ids == []


def test_others_work_on_a_shared_gpu_is_not_judged():
    assert judge(with_gpus(ONE_THREAD, card={"shared": True}), request=ONE_GPU).ids == []


def test_heat_but_not_the_power_cap():
    capped = {"gpu.power_capped:0": 1, "gpu.throttled:0": 0}
    assert judge(with_gpus(FP16, values=capped), request=ONE_GPU).ids == []
    hot = {"gpu.throttled:0": until(600, 0, 1), "gpu.temperature:0": 91}
    verdict = judge(with_gpus(FP16, values=hot), request=ONE_GPU)
    assert verdict.ids == ["gpu-throttled"]
    assert "40% of the time (it reached 91 C)" in verdict.text
    assert "--exclude=c101" in verdict.text


def test_faults_of_the_card_but_not_of_the_program():
    once = {"gpu.xid_errors:0": np.where(TIME_S == 500, 0.1, 0)}
    assert judge(with_gpus(FP16, values=once, card={"xid_codes": [31]}), request=ONE_GPU).ids == []
    verdict = judge(with_gpus(FP16, values=once, card={"xid_codes": [79]}), request=ONE_GPU)
    assert verdict["gpu-throttled"]["severity"] == "critical"
    assert "Xid 79" in verdict.text
