"""NVIDIA GPUs through NVML. Importing this costs 20 MB, so only nodes with the driver do."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import pynvml

from remorapy.collect.collector import Host, Unavailable
from remorapy.collect.gpu import flops
from remorapy.collect.gpu.gpm import Gpm
from remorapy.collect.gpu.means import Means
from remorapy.collect.gpu.source import PRESUMED, Values
from remorapy.linux import libc

if TYPE_CHECKING:
    from remorapy.collect.gpu.dcgm import Dcgm

_POWER_CAP = 0x4
_SLOWED = 0x8 | 0x20 | 0x40 | 0x80  # hardware slowdown, heat (software, hardware), power brake
_COUNTERS_EVERY = 20  # samples: they lose nothing by waiting, and the energy alone costs 6 ms
_MOST_XIDS = 64  # in one sample
# One direction of one lane, after its line code.
_PCIE_LANE_BYTES_PER_S = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    """None for what is not supported, not permitted or failing."""
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None


def _scaled(value: float | None, scale: float = 1) -> float:
    return math.nan if value is None else value * scale


class NvmlCard:
    def __init__(self, index: int, gpu: Any, mig: Any = None) -> None:
        self.index, self.gpu = index, gpu
        self._own = mig or gpu  # memory and processes are a MIG instance's own
        self.mig_id: int | None = pynvml.nvmlDeviceGetGpuInstanceId(mig) if mig else None
        self.instance = f"{index}.{self.mig_id}" if mig else str(index)
        self.uuid: str = pynvml.nvmlDeviceGetUUID(self._own)
        self.gpu_uuid: str = pynvml.nvmlDeviceGetUUID(gpu)
        self.gpm: Gpm | None = None
        self.xids = math.nan
        self._samples = 0

        name = _ask(pynvml.nvmlDeviceGetName, self._own) or "NVIDIA GPU"
        self.capability = _ask(pynvml.nvmlDeviceGetCudaComputeCapability, gpu) or (0, 0)
        if mig:
            parts = _ask(pynvml.nvmlDeviceGetAttributes, mig)
            # Activity is counted for the GPU instance, but the SMs are a compute instance's.
            whole = parts and parts.gpuInstanceSliceCount == parts.computeInstanceSliceCount
            size = {"sms": parts.multiprocessorCount if whole else 0}
        else:
            size = {"cores": _ask(pynvml.nvmlDeviceGetNumGpuCores, gpu) or 0}
        self._widths = flops.per_cycle(name, self.capability, **size)
        self._bus_bits = None if mig else _ask(pynvml.nvmlDeviceGetMemoryBusWidth, gpu)
        memory = self._memory()
        top_mhz = _ask(pynvml.nvmlDeviceGetMaxClockInfo, gpu, pynvml.NVML_CLOCK_SM)
        lane = _PCIE_LANE_BYTES_PER_S.get(_ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, gpu))
        lanes = _ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth, gpu)
        pci = _ask(pynvml.nvmlDeviceGetPciInfo, gpu)
        self.facts: dict[str, Any] = {
            "name": name,
            "minor": _ask(pynvml.nvmlDeviceGetMinorNumber, gpu),
            "pci_bus_id": pci and pci.busId,
            "has_tf32": self.capability >= (8, 0),
            "memory_total_bytes": memory.total if memory else None,
            "pcie_link_bytes_per_s": lane * lanes if lane and lanes else None,
            "peak_flops": {p: w * top_mhz * 1e6 for p, w in self._widths.items() if top_mhz},
        } | ({"parent_uuid": self.gpu_uuid} if mig else {})

    def _memory(self) -> Any:
        """The first version counts what the driver reserves as used."""
        get = pynvml.nvmlDeviceGetMemoryInfo
        return _ask(get, self._own, pynvml.nvmlMemory_v2) or _ask(get, self._own)

    def processes(self) -> dict[int, float] | None:
        found = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._own)
        return None if found is None else {p.pid: _scaled(p.usedGpuMemory) for p in found}

    def read_unsteady(self) -> Values:
        """What needs a mean over the interval."""
        mhz = _ask(pynvml.nvmlDeviceGetClockInfo, self.gpu, pynvml.NVML_CLOCK_SM)
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, self._own)
        return {
            "sm_clock": _scaled(mhz, 1e6),
            "util": _scaled(rates and rates.gpu, 0.01),
            "memory_util": _scaled(rates and rates.memory, 0.01),
        }

    def read(self, is_last: bool) -> Values:
        gpu, memory = self.gpu, self._memory()
        memory_mhz = _ask(pynvml.nvmlDeviceGetClockInfo, gpu, pynvml.NVML_CLOCK_MEM)
        reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu)
        values = {
            "memory_used": _scaled(memory and memory.used),
            "memory_free": _scaled(memory and memory.free),
            "temperature": _scaled(_ask(pynvml.nvmlDeviceGetTemperature, gpu, 0)),
            "memory_clock": _scaled(memory_mhz, 1e6),
            "throttle_reasons": _scaled(reasons),
            "throttled": _scaled(reasons and bool(reasons & _SLOWED)),
            "power_capped": _scaled(reasons and bool(reasons & _POWER_CAP)),
            "xid_errors": self.xids,
        }
        # The rest would be the whole GPU's, with the work of other instances.
        return values if self.mig_id is not None else values | self._read_whole(is_last)

    def _read_whole(self, is_last: bool) -> Values:
        gpu = self.gpu
        encoder = _ask(pynvml.nvmlDeviceGetEncoderUtilization, gpu)
        decoder = _ask(pynvml.nvmlDeviceGetDecoderUtilization, gpu)
        values = {
            "power": _scaled(_ask(pynvml.nvmlDeviceGetPowerUsage, gpu), 0.001),
            "encoder": _scaled(encoder and encoder[0], 0.01),
            "decoder": _scaled(decoder and decoder[0], 0.01),
        } | dict.fromkeys(("energy", "ecc_corrected", "ecc_errors"), math.nan)
        self._samples += 1
        if is_last or self._samples % _COUNTERS_EVERY == 1:
            values["energy"] = _scaled(_ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, gpu), 0.001)
            for kind, name in enumerate(("ecc_corrected", "ecc_errors")):
                count = _ask(
                    pynvml.nvmlDeviceGetTotalEccErrors, gpu, kind, pynvml.NVML_VOLATILE_ECC
                )
                values[name] = _scaled(count)
        return values

    def derive(self, values: Values) -> None:
        """Add what follows from the basic and the profiling fields together."""
        if self.mig_id is not None:  # NVML has no utilization for an instance
            values["util"] = values.get("engine_active", math.nan)
        if "sm_active" not in values:
            return
        if self.capability == (7, 0):  # Volta's tensor cores do nothing else
            values["hmma_active"] = values.get("tensor_active", math.nan)
        values["flops"] = flops.rate(self._widths, values)
        # Two transfers in each cycle of the memory clock.
        most = _scaled(self._bus_bits, values["memory_clock"] * 2 / 8)
        values["memory_bandwidth"] = values.get("dram_active", math.nan) * most
        unseen = values.pop(PRESUMED, False) or math.isnan(values["sm_active"])
        values["util_unprofiled"] = values["util"] if unseen else 0.0


def _cards(index: int, gpu: Any) -> list[NvmlCard]:
    mode = _ask(pynvml.nvmlDeviceGetMigMode, gpu)
    if not mode or not mode[0]:
        return [NvmlCard(index, gpu)]
    slots = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0)
    migs = (_ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, slot) for slot in slots)
    cards = [NvmlCard(index, gpu, mig) for mig in migs if mig]
    for number, card in enumerate(cards):  # one GPU instance may hold several compute instances
        if any(other.mig_id == card.mig_id for other in cards[:number]):
            card.instance += f".{number}"
    return cards


class Nvml:
    variables: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)

    def __init__(self, host: Host, fields: Mapping[int, str]) -> None:
        """`fields` names the profiling fields by their DCGM id."""
        self._host, self._fields = host, fields
        self._dcgm: Dcgm | None = None
        self._means = Means(host)
        self._opened: set[NvmlCard] = set()
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            remedy = "load the NVIDIA driver, with libnvidia-ml.so.1 of the same version"
            raise Unavailable(f"NVML: {error}", present=True, remedy=remedy) from error
        # CUDA numbers only the GPUs that it may open.
        handles = (_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count))
        gpus = [handle for handle in handles if handle]
        self.cards = [card for pair in enumerate(gpus) for card in _ask(_cards, *pair) or ()]
        if not self.cards:
            raise Unavailable("the job may use none of the node's GPUs")
        self.confined = len(gpus) < max(count, len(host.files.names("proc/driver/nvidia/gpus")))
        self._events = _ask(pynvml.nvmlEventSetCreate)
        # Where pynvml was installed without its bytecode, compiling it left 10 MB in the heap.
        getattr(libc, "malloc_trim", int)(0)

    def _open(self, card: NvmlCard) -> None:
        """Only once it is known to be the job's."""
        self._opened.add(card)
        try:
            pynvml.nvmlDeviceRegisterEvents(
                card.gpu, pynvml.nvmlEventTypeXidCriticalError, self._events
            )
            card.xids = 0
        except pynvml.NVMLError:
            card.xids = math.nan
        card.gpm = _ask(Gpm, card.gpu, card.mig_id, self._fields)
        if not card.gpm and not self._dcgm:
            from remorapy.collect.gpu.dcgm import Dcgm

            self._dcgm = Dcgm(self._host, self._fields)

    def _count_xids(self, cards: list[NvmlCard]) -> None:
        for _ in range(_MOST_XIDS):
            event = self._events and _ask(pynvml.nvmlEventSetWait, self._events, 0)
            if not event:
                return
            uuid = _ask(pynvml.nvmlDeviceGetUUID, event.device)
            for card in cards:
                if card.gpu_uuid == uuid and card.mig_id in (None, event.gpuInstanceId):
                    card.xids += 1
                    codes = {*card.facts.get("xid_codes", ()), event.eventData}
                    card.facts["xid_codes"] = sorted(codes)

    def read(self, cards: list[NvmlCard]) -> list[Values]:
        self._count_xids(cards)
        for card in cards:
            if card not in self._opened:
                self._open(card)
        from_dcgm = self._dcgm.read([card for card in cards if not card.gpm]) if self._dcgm else {}
        rows = self._means.take([card.read_unsteady for card in cards])
        for card, values in zip(cards, rows, strict=True):
            values |= card.read(self._host.stopping)
            if card.gpm:
                values |= card.gpm.read()
            elif self._dcgm:
                values |= from_dcgm.get(card.uuid, {})
                card.facts["missing"] = self._dcgm.problem
            card.derive(values)
        return rows

    def close(self) -> None:
        if self._dcgm:
            self._dcgm.close()
