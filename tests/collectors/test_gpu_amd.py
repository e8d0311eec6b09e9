"""AMD GPUs, from a generated sysfs tree."""

from pathlib import Path

import pytest

from rigs.running import remorapy

GIB = 1 << 30
KFD = "root/sys/class/kfd/kfd"


def write(folder, files):
    for name, value in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")


def add_card(number, place, busy, allowed=True, **more):
    """`place` is its position in ROCm's order."""
    files = {
        "vendor": "0x1002",
        "unique_id": f"abc{number}",
        "product_name": "AMD Instinct MI250X",
        "gpu_busy_percent": busy,
        "mem_info_vram_used": 3 * GIB,
        "mem_info_vram_total": 64 * GIB,
        f"drm/renderD{128 + number}/dev": "",
        "hwmon/hwmon4/temp2_input": 61000,
    }
    write(f"root/sys/class/drm/card{number}/device", files | more)
    write(f"root/sys/class/drm/card{number}-DP-1/device", {"vendor": "0x1002"})
    node = {"properties": f"drm_render_minor {128 + number}", "gpu_id": 500 + number}
    write(f"{KFD}/topology/nodes/{place + 1}", node)
    if allowed:
        write("root/dev/dri", {f"renderD{128 + number}": ""})


def run(script="sleep 1", **env):
    return remorapy("--sysroot", "root", "--no-html", "-p", 0.25, "sh", "-c", script, env=env)


def test_gpus_are_numbered_as_rocm_does_and_the_jobs_memory_is_its_own():
    add_card(0, place=1, busy=80, **{"hwmon/hwmon4/power1_input": 300_000_000})
    add_card(1, place=0, busy=10)
    folder = f"{KFD}/proc/$$"
    result = run(
        f"mkdir -p {folder}; echo {2 * GIB} > {folder}/vram_500; sleep 1.5",
        ROCR_VISIBLE_DEVICES="1",
    )

    (gpu,) = result.summary["gpus"]
    assert (gpu["uuid"], gpu["memory_peak_bytes"]) == ("GPU-abc0", 2 * GIB)
    assert [gpu["util"], gpu["power_w"], gpu["temperature_peak_c"]] == pytest.approx([0.8, 300, 61])
    assert (gpu["sm_active"], gpu["tflops"]) == (None, None)
    assert "the amdgpu driver does not report them" in result.text


def test_a_gpu_that_may_not_be_opened_is_left_out_and_unreadable_is_not_zero():
    add_card(0, place=0, busy=80, allowed=False)
    add_card(1, place=1, busy="")
    (gpu,) = run().summary["gpus"]
    assert (gpu["uuid"], gpu["util"], gpu["energy_j"]) == ("GPU-abc1", None, None)
