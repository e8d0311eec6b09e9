"""NVIDIA GPUs through the real command and the real pynvml, over readings recorded on an H100."""

import os
import shutil
import subprocess

import numpy as np
import psutil
import pytest

from rigs import gpus
from rigs.gpus import A100, H100, Node, card, on_gpu, uuid
from rigs.running import REMORAPY, is_gone, python, remorapy, wait_until

LOADS = [name for name in H100 if name != "card"]
GIB = 1 << 30


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return gpus.build(tmp_path_factory.mktemp("nvml"))


def instances(result):
    return [gpu["instance"] for gpu in result.summary["gpus"]]


def test_recorded_loads_give_the_rates_that_their_programs_timed(library):
    node = Node(library, [card(name) for name in LOADS])
    result = node.run("; ".join([*map(on_gpu, range(len(LOADS))), "samples 8"]))
    found = dict(zip(LOADS, result.summary["gpus"], strict=True))

    assert result.warnings == []
    precisions = {"fp32": "FP32", "fp16": "FP16 tensor", "bf16": "FP16 tensor"}
    for name, precision in (precisions | {"fp64": "FP64 tensor"}).items():
        assert found[name]["tflops"] * 1e12 == pytest.approx(H100[name]["rate"], rel=0.05)
        assert found[name]["precision"] == precision
    assert found["tf32"]["tflops"] * 1e12 == pytest.approx(2 * H100["tf32"]["rate"], rel=0.05)
    assert found["fp8"]["tflops"] * 1e12 == pytest.approx(H100["fp8"]["rate"] / 2, rel=0.05)
    assert found["fp32"]["peak_tflops"] == pytest.approx(67, rel=0.01)  # as the data sheet has it
    assert found["fp32"]["flops_share_of_peak"] == pytest.approx(0.77, abs=0.03)
    assert (found["int8"]["precision"], round(found["int8"]["imma_active"], 1)) == (None, 0.7)
    assert found["add"]["memory_bytes_per_s"] == pytest.approx(H100["add"]["rate"], rel=0.05)
    assert found["spin"]["util"] == pytest.approx(1)
    assert found["spin"]["sm_active"] < 0.02
    assert 1 < found["pinned"]["pcie_bytes_per_s"] / H100["pinned"]["rate"] < 1.2  # with headers
    assert found["pinned"]["pcie_link_bytes_per_s"] == pytest.approx(63e9, rel=0.01)
    assert (found["fp16"]["power_capped_fraction"], found["fp16"]["throttled_fraction"]) == (1, 0)
    for name, gpu in found.items():
        assert gpu["memory_peak_bytes"] == pytest.approx(H100[name]["memory_bytes"], rel=0.05)
    assert result.job.nodes[0].series("gpu.sm_active").detail.shape[1] == len(LOADS)


def test_the_summary_has_utilization_beside_activity_and_states_its_precision(library):
    # The job ends just after a sample, when the driver would report zeros.
    result = Node(library, [card("fp16")]).run(f"{on_gpu()}; samples 12")

    assert "1 x NVIDIA H100 80GB HBM3\n" in result.text
    assert ": 100%, SMs 96%, tensor 93%\n" in result.text
    assert " TFLOP/s as FP16 tensor, 6" in result.text
    assert "half that if it was TF32" in result.text
    assert np.nanmin(result.job.nodes[0].series("gpu.sm_active").low) > 0.9


def test_every_profiling_field_is_declared_and_recorded(library):
    metrics = Node(library, [card("fp16")]).run().job.metrics.values()
    ids = [metric.dcgm_id for metric in metrics if metric.dcgm_name.startswith("DCGM_FI_PROF_")]
    assert sorted(ids) == list(range(1001, 1017))


def test_what_is_not_supported_is_not_zero_and_an_unknown_card_has_no_flop_rate(library):
    lacking = card("fp16", util=None, gpm5=None, power_mw=None, throttle=None, temperature0=None)
    result = Node(library, [lacking, card("fp16", name="NVIDIA H20")]).run()
    first, second = result.summary["gpus"]

    keys = ("util", "tensor_active", "tflops", "energy_j", "throttled_fraction", "ecc_errors")
    assert [first[key] for key in (*keys, "temperature_peak_c")] == [None] * 7
    assert first["sm_active"] > 0.9
    assert second["tensor_active"] > 0.9
    assert second["tflops"] is None
    assert "FLOP/s" not in result.text


def test_errors_energy_and_heat_during_the_job_are_counted(library):
    node = Node(library, [card("fp32", energy_mj=5e6, ecc0=7, ecc1=1, throttle=0x24)])
    later = "0 energy_mj 5250000\n0 ecc0 10\n0 ecc1 3\n0 xids 79 48 79\n"
    (gpu,) = node.run(f'samples 2; printf "{later}" >> "$FAKE_NVML"; samples 2').summary["gpus"]

    assert gpu["energy_j"] == pytest.approx(250)
    assert (gpu["ecc_corrected"], gpu["ecc_errors"], gpu["xid_errors"]) == (3, 2, 3)
    assert (gpu["xid_codes"], gpu["throttled_fraction"]) == ([48, 79], 1)


@pytest.mark.parametrize(
    ("value", "expected"),
    [("2,0", ["0", "2"]), (f"{uuid(1)[:10].upper()}, 2\r", ["1", "2"]), ("", [])],
)
def test_only_the_listed_gpus_appear_and_an_unused_one_is_idle(library, value, expected):
    result = Node(library, [card("fp32"), card("fp32"), card()]).run(CUDA_VISIBLE_DEVICES=value)

    assert instances(result) == expected
    assert ("2 x NVIDIA H100 80GB HBM3, 1 idle" in result.text) == bool(expected)
    series = result.job.nodes[0].series("gpu.util")
    assert (series.instances if series else []) == expected


def test_without_a_list_a_gpu_that_others_use_is_left_out(library):
    stranger = {"pids": os.getpid()}
    node = Node(library, [card("fp16", **stranger), card(), card("fp32", **stranger)])
    result = node.run(f"samples 1; {on_gpu(2, f'{os.getpid()} $$')}; samples 3")

    assert instances(result) == ["1", "2"]
    assert [gpu["shared"] for gpu in result.summary["gpus"]] == [False, True]
    assert result.summary["gpus"][1]["memory_peak_bytes"] == max(H100["fp32"]["process_memory"])
    assert "Other programs ran on 1 of them too" in result.text


def test_pids_of_a_containers_host_leave_the_memory_known(library):
    nobody = 1 << 23  # above any pid_max
    node = Node(library, [card("fp16", pids=nobody), card(memory_used=GIB)])  # a desktop's
    allocate = f'echo "1 memory_used {3 * GIB}" >> "$FAKE_NVML"'
    result = node.run(f"samples 2; {on_gpu(1, nobody + 1)}; {allocate}; samples 3")

    (gpu,) = result.summary["gpus"]
    assert (gpu["instance"], gpu["shared"]) == ("1", False)
    assert gpu["memory_peak_bytes"] == 2 * GIB


def test_an_index_among_different_models_counts_only_in_pci_order(library):
    node = Node(library, [card(**A100, pids=os.getpid()), card()])
    assert instances(node.run(CUDA_VISIBLE_DEVICES="0")) == ["1"]
    assert instances(node.run(CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID")) == ["0"]


def test_a_device_cgroup_beats_indices_that_count_hidden_gpus(library):
    node = Node(library, [card(forbidden=1), card("fp32"), card()], hidden=1)
    result = node.run(PBS_JOBID="7.server", CUDA_VISIBLE_DEVICES="2,3")
    assert [gpu["uuid"] for gpu in result.summary["gpus"]] == [uuid(1), uuid(2)]


def test_a_slurm_job_without_gpus_shows_only_those_that_it_uses(library):
    node = Node(library, [card(), card("fp32")])
    result = node.run(f"{on_gpu(1)}; samples 3", SLURM_JOB_ID="7")
    assert instances(result) == ["1"]


def test_a_mig_instance_has_its_own_figures(library):
    def instance(load, mig_id):
        name = "NVIDIA H100 80GB HBM3 MIG 3g.40gb"
        return card(load, name=name, mig_id=mig_id, sms=60, util=None, memory_total=40 * GIB)

    parent = card("fp32", mig=7, util=None)
    node = Node(library, {0: parent, 100: instance("fp16", 1), 102: instance("fp32", 2)})
    (gpu,) = node.run("samples 5", CUDA_VISIBLE_DEVICES=uuid(102)).summary["gpus"]

    assert (gpu["uuid"], gpu["instance"], gpu["memory_total_bytes"]) == (uuid(102), "0.2", 40 * GIB)
    assert gpu["tflops"] * 1e12 == pytest.approx(H100["fp32"]["rate"] * 60 / 132, rel=0.05)
    assert gpu["util"] > 0.99
    assert (gpu["energy_j"], gpu["memory_bytes_per_s"]) == (None, None)  # the whole GPU's


def test_slurm_gives_each_node_its_gpus_and_unseen_ones_are_named(library, cluster):
    shutil.copy(library / "libnvidia-ml.so.1", cluster.cwd)
    node = Node(cluster.cwd, [card("fp32")], cluster.cwd)  # Slurm believes in two
    cluster.write("job", f"#!/bin/bash\n{node.job('samples 8')[2]}\n")
    exports = " ".join(f"{name}={value}" for name, value in node.env.items())
    script = f"export {exports}; remorapy {' '.join(node.options)} ./job"
    result = cluster.job(script, "--nodes=2", "--gres=gpu:2")

    assert [(g["node"], g["allocated"]) for g in result.summary["gpus"]] == [
        ("n1", True),
        ("n2", True),
    ]
    assert ": 2 of 4 allocated, on n[1-2]\n" in result.text


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"init_error": 18}, "version mismatch"),
        ({"hang": 1}, "the gpu collector hangs"),
        (None, "Library Not Found"),
    ],
)
def test_a_broken_driver_costs_one_line(library, fault, said):
    node = Node(library if fault else "/nowhere", [card(**fault or {})])
    result = node.run("sleep 1.5; echo done; exit 3")

    assert (result.returncode, result.stdout, result.summary["gpus"]) == (3, "done\n", [])
    (warning,) = result.warnings
    assert said in warning
    assert result.summary["cpu_s"] is not None


def test_without_a_driver_pynvml_is_not_imported():
    check = python("""
        import sys, types
        from remorapy.collect.collector import Unavailable
        from remorapy.collect.files import Files
        from remorapy.collectors.gpu import Gpu
        try:
            Gpu(types.SimpleNamespace(files=Files(".")))
        except Unavailable as error:
            print(error.present, "pynvml" in sys.modules)
    """)
    assert subprocess.check_output(check, text=True) == "False False\n"


def a100_node(library, **settings):
    """DCGM has the two GPUs in the opposite order."""
    node = Node(library, [card("fp16", **A100, clock1=1410), card(**A100)])
    busy = {"1001": 0.998, "1002": 0.97, "1004": 0.885, "1005": 0.305, "1014": 0.885}
    node.add_dcgmi(uuids=[uuid(1), uuid(0)], values={"GPU 1": busy}, **settings)
    return node


def dmons(node):
    return [int(call.split()[-1]) for call in node.dcgmi_calls if call.startswith("dmon")]


DMON_RUNS = 'until grep -qs dmon "$FAKE_NVML.dcgmi"; do sleep 0.05; done'
DMON_ENDED = 'while [ -e /proc/$(awk "END {print \\$NF}" "$FAKE_NVML.dcgmi") ]; do sleep 0.05; done'
BUSY = 'echo "0 util {}" >> "$FAKE_NVML"'


def test_an_older_card_is_profiled_by_one_dmon(library):
    node = a100_node(library)
    with open("nvml", "a") as file:
        file.write("0 util 0\n")
    result = node.run(f"{on_gpu()}; {DMON_RUNS}; samples 3; {BUSY.format(100)}; samples 8")
    busy, idle = result.summary["gpus"]

    assert result.warnings == []
    peak = result.job.nodes[0].series("gpu.flops").peaks[0]
    assert peak == pytest.approx(0.885 * 312e12, rel=0.01)  # the data sheet's rate at 1410 MHz
    assert busy["precision"] == "FP16 tensor"
    assert busy["sm_active"] > 0.5
    assert (busy["dfma_active"], idle["sm_active"]) == (None, 0)
    (pid,) = dmons(node)
    assert is_gone(pid)


def test_dcgm_numbers_mig_instances_in_its_own_way(library):
    instance = card(**A100, mig_id=5, sms=42, util=None)
    node = Node(library, {0: card(**A100, mig=7), 100: instance})
    values = {"GPU-I 1": {"1001": 0.5, "1002": 0.4}, "GPU-I 5": {"1001": 0.9}}
    node.add_dcgmi(uuids=[uuid(0)], migs=[[0, 1, 5], [0, 5, 1]], values=values)
    result = node.run(f"{on_gpu(100)}; {DMON_RUNS}; samples 6")
    assert result.summary["gpus"][0]["util_peak"] == 0.5


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (None, "dcgmi is not installed"),
        ({"fails": {"discovery": "Error: Unable to connect to host engine."}}, "no DCGM engine"),
        ({"fails": {"dmon": "Error setting watches. Result: -29"}}, "Error setting watches"),
    ],
)
def test_without_dcgm_the_basic_fields_stay_and_a_line_says_why(library, settings, said):
    node = a100_node(library, **settings) if settings else Node(library, [card("fp16", **A100)])
    result = node.run(f"{on_gpu()}; samples 7")
    gpu = result.summary["gpus"][0]

    assert (round(gpu["util"], 2), gpu["sm_active"], gpu["tflops"]) == (1, None, None)
    assert said in " ".join(result.text.split())


def test_a_profiler_named_in_the_jobs_script_keeps_the_counters(library, tmp_path):
    node = a100_node(library)
    script = node.job(f"{on_gpu()}; samples 7; true || /opt/bin/ncu ./app")[2]
    (tmp_path / "job.sh").write_text(script)
    result = remorapy(*node.options, "bash", "job.sh", env=node.env)

    assert dmons(node) == []
    assert "profiler (ncu)" in result.summary["gpus"][0]["missing"]


def test_dmon_ends_with_the_program_and_does_not_return_beside_a_profiler(library, tmp_path):
    node = a100_node(library)
    shutil.copy(shutil.which("sleep"), tmp_path / "nsys")
    first = f"{on_gpu()}; {DMON_RUNS}; {on_gpu(pid='')}; {DMON_ENDED}"
    result = node.run(f"{first}; ./ns?s 60 & samples 2; {on_gpu()}; samples 6; kill $!")

    assert len(dmons(node)) == 1
    assert result.summary["gpus"][0]["sm_active"] is None
    assert "profiler (nsys)" in result.summary["gpus"][0]["missing"]


def test_dmon_does_not_outlive_a_killed_agent(library):
    node = a100_node(library)
    command = [REMORAPY, *node.options, *node.job(f"{on_gpu()}; read -r _")]
    with subprocess.Popen(command, env=os.environ | node.env, stdin=subprocess.PIPE):
        (pid,) = wait_until(lambda: dmons(node))
        dmon = psutil.Process(pid)
        dmon.suspend()  # so that it is not a broken pipe that ends it
        dmon.parent().kill()
        wait_until(lambda: is_gone(pid))
