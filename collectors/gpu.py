"""The job's GPUs. The sources are in remorapy/collect/gpu/, imported only where a GPU is."""

import time
from typing import TYPE_CHECKING

from remorapy.collect.collector import Collector, Host, Metric, Readings, Unavailable

if TYPE_CHECKING:
    from remorapy.collect.gpu.source import Source

_ADDED_UP = ("B", "B/s", "W", "J", "FLOP/s", "count")


def _gauge(name: str, unit: str, title: str, dcgm: str = "", about: str = "") -> Metric:
    """`dcgm` is the field's id and name. What has no line on how to read it gets no chart."""
    number, _, field = dcgm.partition(" ")
    return Metric(
        f"gpu.{name}",
        unit,
        "gauge",
        "node",
        title,
        about,
        per="GPU",
        combine="sum" if unit in _ADDED_UP else "max" if unit == "C" else "mean",
        chart=bool(about),
        dcgm_id=int(number or 0),
        dcgm_name=field and f"DCGM_FI_{field}",
    )


def _counter(name: str, unit: str, title: str, dcgm: str) -> Metric:
    return _gauge(name, unit, title, dcgm)._replace(kind="counter")


_BASIC = (
    _gauge(
        "util",
        "ratio",
        "GPU utilization",
        "203 DEV_GPU_UTIL",
        "The share of time with any kernel running. One spinning thread also shows 100%.",
    ),
    _gauge("memory_util", "ratio", "GPU memory busy", "204 DEV_MEM_COPY_UTIL"),
    _gauge(
        "memory_used",
        "B",
        "GPU memory in use",
        "252 DEV_FB_USED",
        "Frameworks keep what they once took, so this can be more than the program needs.",
    ),
    _gauge("memory_free", "B", "Free GPU memory", "251 DEV_FB_FREE"),
    _gauge("memory_job", "B", "GPU memory of the job's processes")._replace(scope="job"),
    _gauge("power", "W", "GPU power", "155 DEV_POWER_USAGE", "Near the cap means hard work."),
    _counter("energy", "J", "GPU energy", "156 DEV_TOTAL_ENERGY_CONSUMPTION"),
    _gauge(
        "temperature",
        "C",
        "GPU temperature",
        "150 DEV_GPU_TEMP",
        "One GPU far above the others is badly cooled.",
    ),
    _gauge(
        "sm_clock",
        "Hz",
        "GPU clock",
        "100 DEV_SM_CLOCK",
        "It falls at the power cap, which is normal, and when the GPU is too hot or idle.",
    ),
    _gauge("memory_clock", "Hz", "GPU memory clock", "101 DEV_MEM_CLOCK"),
    _gauge(
        "throttle_reasons", "count", "GPU throttle reasons (bits)", "112 DEV_CLOCK_THROTTLE_REASONS"
    )._replace(combine="max"),
    _gauge("throttled", "ratio", "GPU slowed by heat or a hardware brake"),
    _gauge("power_capped", "ratio", "GPU at its power cap"),
    _gauge("encoder", "ratio", "GPU video encoder", "206 DEV_ENC_UTIL"),
    _gauge("decoder", "ratio", "GPU video decoder", "207 DEV_DEC_UTIL"),
    _counter("ecc_corrected", "count", "Corrected GPU memory errors", "310 DEV_ECC_SBE_VOL_TOTAL"),
    _counter("ecc_errors", "count", "Uncorrected GPU memory errors", "311 DEV_ECC_DBE_VOL_TOTAL"),
    _counter("xid_errors", "count", "GPU Xid errors", "230 DEV_XID_ERRORS"),
)
_PROFILING = (
    _gauge("engine_active", "ratio", "GPU engine activity", "1001 PROF_GR_ENGINE_ACTIVE"),
    _gauge(
        "sm_active",
        "ratio",
        "GPU SM activity",
        "1002 PROF_SM_ACTIVE",
        "The share of multiprocessors with work. Far below utilization: the kernels are too small.",
    ),
    _gauge(
        "sm_occupancy",
        "ratio",
        "GPU SM occupancy",
        "1003 PROF_SM_OCCUPANCY",
        "Low is no fault by itself: the fastest matrix products stay under 20%.",
    ),
    _gauge(
        "tensor_active",
        "ratio",
        "GPU tensor core activity",
        "1004 PROF_PIPE_TENSOR_ACTIVE",
        "Large matrix products in reduced precision reach 90%.",
    ),
    _gauge(
        "dram_active",
        "ratio",
        "GPU memory activity",
        "1005 PROF_DRAM_ACTIVE",
        "The share of the memory bandwidth in use. About 90% is the most that a program gets.",
    ),
    _gauge("fp64_active", "ratio", "GPU FP64 pipe", "1006 PROF_PIPE_FP64_ACTIVE"),
    _gauge("fp32_active", "ratio", "GPU FP32 pipe", "1007 PROF_PIPE_FP32_ACTIVE"),
    _gauge("fp16_active", "ratio", "GPU FP16 pipe", "1008 PROF_PIPE_FP16_ACTIVE"),
    _gauge(
        "pcie_sent",
        "B/s",
        "PCIe traffic from GPUs",
        "1009 PROF_PCIE_TX_BYTES",
        "Mostly results copied to the host.",
    ),
    _gauge(
        "pcie_received",
        "B/s",
        "PCIe traffic to GPUs",
        "1010 PROF_PCIE_RX_BYTES",
        "Much traffic with little SM activity: the GPU is waiting for copies.",
    ),
    _gauge(
        "nvlink_sent",
        "B/s",
        "NVLink traffic from GPUs",
        "1011 PROF_NVLINK_TX_BYTES",
        "Data passed directly between GPUs.",
    ),
    _gauge("nvlink_received", "B/s", "NVLink traffic to GPUs", "1012 PROF_NVLINK_RX_BYTES"),
    _gauge("imma_active", "ratio", "GPU tensor pipe, INT8", "1013 PROF_PIPE_TENSOR_IMMA_ACTIVE"),
    _gauge("hmma_active", "ratio", "GPU tensor pipe, FP16", "1014 PROF_PIPE_TENSOR_HMMA_ACTIVE"),
    _gauge("dfma_active", "ratio", "GPU tensor pipe, FP64", "1015 PROF_PIPE_TENSOR_DFMA_ACTIVE"),
    _gauge("int_active", "ratio", "GPU integer pipe", "1016 PROF_PIPE_INT_ACTIVE"),
)
# Products of two readings. They are made at each sample, since a product of means would be wrong.
_DERIVED = (
    _gauge(
        "flops",
        "FLOP/s",
        "GPU FLOP rate",
        about="Estimated from pipe activity and the clock. With TF32 the true rate is half.",
    ),
    _gauge("memory_bandwidth", "B/s", "GPU memory bandwidth"),
    _gauge("util_unprofiled", "ratio", "GPU utilization while SM activity was unknown"),
)
_METRICS = _BASIC + _PROFILING + _DERIVED
_NAMES = [metric.name.removeprefix("gpu.") for metric in _METRICS]


class Gpu(Collector):
    metrics = _METRICS
    own_thread = True
    every_s = 0.25  # the driver's counters move no faster

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        if any(map(host.files.exists, ("proc/driver/nvidia", "dev/nvidiactl"))):
            _let_the_job_start(host)
            from remorapy.collect.gpu.nvml import Nvml

            self._source: Source = Nvml(host, {m.dcgm_id: m.name[4:] for m in _PROFILING})
        elif devices := _amd_devices(host):
            from remorapy.collect.gpu.amd import Amdgpu

            self._source = Amdgpu(host, devices)
        else:
            raise Unavailable("the node has no NVIDIA or AMD GPU driver")
        from remorapy.collect.gpu.allocation import Claims

        self._claims = Claims(host, self._source)

    def read(self) -> Readings:
        claims = self._claims.update()
        rows = self._source.read([claim.card for claim in claims])
        readings: Readings = {}
        for claim, values in zip(claims, rows, strict=True):
            claim.note_memory(values["memory_used"])
            values["memory_job"] = claim.memory_bytes
            for name in filter(values.__contains__, _NAMES):  # the charts follow this order
                readings[f"gpu.{name}:{claim.card.instance}"] = values[name]
        self.host.note(gpus=[claim.facts() for claim in claims])
        return readings

    def close(self) -> None:
        self._source.close()


def _amd_devices(host: Host) -> list[str]:
    names = host.files.names("sys/class/drm")  # also has connectors, such as card1-DP-1
    devices = (f"sys/class/drm/{name}/device" for name in names if name[4:].isdigit())
    return [device for device in devices if host.files.text(f"{device}/vendor") == "0x1002"]


def _let_the_job_start(host: Host) -> None:
    """Importing pynvml holds the interpreter, which the first sample, and so the job, waits for."""
    for _ in range(25):
        if host.job.membership.job_pid is None and not host.stopping:
            time.sleep(0.01)


COLLECTOR = Gpu
