"""A node with NVIDIA GPUs that replay what benchmarks/gpu.py recorded on an H100."""

import json
import subprocess
import sys
from pathlib import Path

from rigs.running import need, remorapy

FOLDER = Path(__file__).parent / "gpu"
H100 = json.loads((FOLDER / "h100.json").read_text())
IDLE = {key: 0 for key in H100["spin"] if key.startswith(("gpm", "util", "memory_u"))}
A100 = {"name": "NVIDIA A100-SXM4-40GB", "major": 8, "minor": 0, "cores": 6912, "max_clock1": 1410}


def build(folder):
    need("gcc")
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, FOLDER / "nvml.c"], check=True)
    return folder


def uuid(device):
    return f"{'MIG' if device >= 100 else 'GPU'}-{device:03}abcde-0000-0000-0000-000000000000"


def card(load=None, **changes):
    """Under a recorded load, or idle. A key set to None is not supported."""
    return H100["card"] | (H100[load] if load else H100["spin"] | IDLE) | changes


def on_gpu(device=0, pid="$$"):
    """A shell command by which a job appears among a GPU's processes."""
    return f'echo "{device} pids {pid}" >> "$FAKE_NVML"'


class Node:
    """In the current directory."""

    def __init__(self, library, cards, folder=".", hidden=0):
        cards = cards if isinstance(cards, dict) else dict(enumerate(cards))
        self.folder = Path(folder).resolve()
        count = sum(device < 100 for device in cards)
        for number in range(count + hidden):
            (self.folder / f"root/proc/driver/nvidia/gpus/{number}").mkdir(parents=True)
        lines = [f"0 count {count}"]
        for device, keys in cards.items():
            for key, value in ({"uuid": uuid(device)} | keys).items():
                if value is not None:
                    words = value if isinstance(value, list) else [value]
                    lines.append(" ".join(map(str, [device, key, *words])))
        (self.folder / "nvml").write_text("\n".join(lines) + "\n")
        self.env = {"LD_LIBRARY_PATH": str(library), "FAKE_NVML": str(self.folder / "nvml")}
        self.options = ["--sysroot", str(self.folder / "root"), "--no-html", "-p", "0.25"]

    def run(self, script="samples 10", *options, **env):
        """In the script, `samples N` waits until the GPUs have been read N more times."""
        return remorapy(*self.options, *options, *self.job(script), env=self.env | env)

    def job(self, script):
        return ["bash", "-c", f"{_SAMPLES}; {script}"]

    def add_dcgmi(self, **settings):
        """See tests/rigs/gpu/dcgmi.py."""
        (self.folder / "bin").mkdir()
        program = self.folder / "bin/dcgmi"
        program.write_text(f'#!/bin/sh\nexec {sys.executable} -S {FOLDER}/dcgmi.py "$@"\n')
        program.chmod(0o755)
        self.env |= {"PATH": f"{program.parent}:/usr/bin:/bin", "FAKE_DCGM": json.dumps(settings)}

    @property
    def dcgmi_calls(self):
        log = self.folder / "nvml.dcgmi"
        return log.read_text().splitlines() if log.exists() else []


_SAMPLES = (
    'so_far() { cat "$FAKE_NVML.samples" 2>/dev/null | wc -c; }; '
    "samples() { n=$(($(so_far) + $1)); until [ $(so_far) -ge $n ]; do sleep 0.05; done; }"
)
