"""Records NVML's raw answers for tests/rigs/gpu/nvml.c to replay, with no code of remorapy's."""

import threading
import time

import pynvml as nv

GPM_METRICS = (1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 20, 21, 60, 61)


class Recorder:
    """Reads the first GPU once a second, until the program ends. The SM clock is a mean."""

    def __init__(self):
        nv.nvmlInit()
        self._gpu = gpu = nv.nvmlDeviceGetHandleByIndex(0)
        major, minor = nv.nvmlDeviceGetCudaComputeCapability(gpu)
        self.card = {
            "name": nv.nvmlDeviceGetName(gpu),
            "driver": nv.nvmlSystemGetDriverVersion(),
            "major": major,
            "minor": minor,
            "cores": nv.nvmlDeviceGetNumGpuCores(gpu),
            "bus_bits": nv.nvmlDeviceGetMemoryBusWidth(gpu),
            "pcie_generation": nv.nvmlDeviceGetMaxPcieLinkGeneration(gpu),
            "pcie_lanes": nv.nvmlDeviceGetMaxPcieLinkWidth(gpu),
            "max_clock1": nv.nvmlDeviceGetMaxClockInfo(gpu, nv.NVML_CLOCK_SM),
            "memory_total": nv.nvmlDeviceGetMemoryInfo(gpu).total,
        }
        self._frames = []
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        old, new = nv.nvmlGpmSampleAlloc(), nv.nvmlGpmSampleAlloc()
        nv.nvmlGpmSampleGet(self._gpu, old)
        while True:
            began_s = time.time()
            clocks = []
            for _ in range(10):
                time.sleep(0.1)
                clocks.append(nv.nvmlDeviceGetClockInfo(self._gpu, nv.NVML_CLOCK_SM))
            nv.nvmlGpmSampleGet(self._gpu, new)
            frame = self._basic() | _profiled(old, new) | {"clock1": round(sum(clocks) / 10)}
            self._frames.append((began_s, time.time(), frame))
            old, new = new, old

    def _basic(self):
        gpu = self._gpu
        rates = nv.nvmlDeviceGetUtilizationRates(gpu)
        processes = nv.nvmlDeviceGetComputeRunningProcesses(gpu)
        return {
            "util": rates.gpu,
            "memory_util": rates.memory,
            "memory_used": nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2).used,
            "process_memory": sum(process.usedGpuMemory or 0 for process in processes),
            "power_mw": nv.nvmlDeviceGetPowerUsage(gpu),
            "temperature0": nv.nvmlDeviceGetTemperature(gpu, 0),
            "clock2": nv.nvmlDeviceGetClockInfo(gpu, nv.NVML_CLOCK_MEM),
            "throttle": nv.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
        }

    def between(self, began_s, ended_s):
        """By key, the values of the intervals that lie within these times."""
        frames = [frame for a, b, frame in list(self._frames) if began_s <= a and b <= ended_s]
        return {key: [frame[key] for frame in frames] for key in frames[0]}


def _profiled(old, new):
    request = nv.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, len(GPM_METRICS)
    request.sample1, request.sample2 = old, new
    results = request.metrics[: len(GPM_METRICS)]
    for result, metric in zip(results, GPM_METRICS, strict=True):
        result.metricId = metric
    nv.nvmlGpmMetricsGet(request)
    return {f"gpm{r.metricId}": -1 if r.nvmlReturn else round(r.value, 2) for r in results}
