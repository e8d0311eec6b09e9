"""AMD GPUs, through the files of the amdgpu driver."""

import math
import os
from typing import Any

from remorapy.collect.collector import Host, Unavailable
from remorapy.collect.files import Files, field, integer
from remorapy.collect.gpu.source import Values

_KFD = "sys/class/kfd/kfd"
# By metric: its files, of which the first that can be read counts, and their scale.
_FILES = {
    "util": (["gpu_busy_percent"], 0.01),
    "memory_util": (["mem_busy_percent"], 0.01),
    "memory_used": (["mem_info_vram_used"], 1),
    "power": (["{hwmon}/power1_average", "{hwmon}/power1_input"], 1e-6),
    "temperature": (["{hwmon}/temp1_input", "{hwmon}/temp2_input"], 1e-3),  # edge, junction
    "sm_clock": (["{hwmon}/freq1_input"], 1),
    "memory_clock": (["{hwmon}/freq2_input"], 1),
}


def _compute_nodes(files: Files) -> dict[str, tuple[int, str]]:
    """By render device: its place in ROCm's order, which is not that of the cards, and its id."""
    found = {}
    for place, node in enumerate(files.names(f"{_KFD}/topology/nodes")):
        folder = f"{_KFD}/topology/nodes/{node}"
        if minor := field(files.once(f"{folder}/properties") or b"", b"drm_render_minor"):
            found[f"renderD{minor}"] = place, files.text(f"{folder}/gpu_id")
    return found


class AmdCard:
    def __init__(self, files: Files, device: str, index: int, kfd_id: str) -> None:
        self._files, self._kfd_id = files, kfd_id
        self.index, self.instance = index, str(index)
        lines = files.text(f"{device}/uevent").splitlines()
        about = dict(line.partition("=")[::2] for line in lines)
        self.uuid = f"GPU-{files.text(f'{device}/unique_id') or about.get('PCI_SLOT_NAME', index)}"
        self.facts: dict[str, Any] = {
            "name": files.text(f"{device}/product_name") or f"AMD {about.get('PCI_ID', 'GPU')}",
            "has_tf32": False,
            "memory_total_bytes": integer(files.once(f"{device}/mem_info_vram_total")),
            "missing": "the amdgpu driver does not report them",
        }
        hwmon = "hwmon/" + "".join(files.names(f"{device}/hwmon")[:1])
        self._paths = {
            metric: [f"{device}/{name.format(hwmon=hwmon)}" for name in names]
            for metric, (names, _) in _FILES.items()
        }

    def processes(self) -> dict[int, float] | None:
        """A ROCm process opens every GPU that it can see, so only memory shows which it uses."""
        if not self._kfd_id:
            return None
        held = {
            int(pid): integer(self._files.once(f"{_KFD}/proc/{pid}/vram_{self._kfd_id}"))
            for pid in self._files.names(f"{_KFD}/proc")
            if pid.isdigit()
        }
        return {pid: size for pid, size in held.items() if size}

    def read(self) -> Values:
        values = {}
        for metric, paths in self._paths.items():
            numbers = (n for n in map(self._files.number, paths) if n is not None)
            values[metric] = next(numbers, math.nan) * _FILES[metric][1]
        return values


class Amdgpu:
    variables: tuple[str, ...] = (
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
    )

    def __init__(self, host: Host, devices: list[str]) -> None:
        files = host.files
        nodes = _compute_nodes(files)
        usable = []
        for number, device in enumerate(devices):
            render = next((n for n in files.names(f"{device}/drm") if n.startswith("render")), "")
            # sysfs shows every GPU. Only its device file answers to the job's device cgroup.
            if not render or os.access(f"{files.root}dev/dri/{render}", os.R_OK | os.W_OK):
                usable.append((*nodes.get(render, (len(nodes) + number, "")), device))
        self.cards = [
            AmdCard(files, device, index, kfd_id)
            for index, (_, kfd_id, device) in enumerate(sorted(usable))
        ]
        if not self.cards:
            raise Unavailable("the job may use none of the node's GPUs")
        self.confined = len(usable) < len(devices)

    def read(self, cards: list[AmdCard]) -> list[Values]:
        return [card.read() for card in cards]

    def close(self) -> None:
        """Nothing was started."""
