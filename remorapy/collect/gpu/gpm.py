"""DCGM's profiling fields from NVML's GPM: Hopper and newer, with no daemon, beside profilers."""

import contextlib
import math
import time
from collections.abc import Mapping
from typing import Any

import pynvml

from remorapy.collect.gpu.source import Values

_PERCENT, _MIB = 0.01, 1 << 20
# By DCGM field: GPM's metric, and what turns it into a ratio or bytes per second.
_METRICS = {
    1001: (1, _PERCENT),
    1002: (2, _PERCENT),
    1003: (3, _PERCENT),
    1004: (5, _PERCENT),
    1005: (10, _PERCENT),
    1006: (11, _PERCENT),
    1007: (12, _PERCENT),
    1008: (13, _PERCENT),
    1009: (20, _MIB),
    1010: (21, _MIB),
    1011: (61, _MIB),
    1012: (60, _MIB),
    1013: (9, _PERCENT),
    1014: (7, _PERCENT),
    1015: (6, _PERCENT),
    1016: (4, _PERCENT),
}
# Between two samples that are closer, the driver reports success with zeros.
_SHORTEST_S = 0.2


class Gpm:
    """Raises NVMLError if the GPU or its driver can't do it."""

    def __init__(self, handle: Any, mig_id: int | None, fields: Mapping[int, str]) -> None:
        if not pynvml.nvmlGpmQueryDeviceSupport(handle).isSupportedDevice:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        self._handle, self._mig_id = handle, mig_id
        self._scales = {name: _METRICS[field][1] for field, name in fields.items()}
        self._request = pynvml.c_nvmlGpmMetricsGet_t()
        self._request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        self._request.numMetrics = len(fields)
        self._results = self._request.metrics[: len(fields)]
        for result, field in zip(self._results, fields, strict=True):
            result.metricId = _METRICS[field][0]
        self._old, self._new = pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()
        self._advance()

    def _advance(self) -> None:
        if self._mig_id is None:
            pynvml.nvmlGpmSampleGet(self._handle, self._old)
        else:
            pynvml.nvmlGpmMigSampleGet(self._handle, self._mig_id, self._old)
        self._old, self._new = self._new, self._old
        self._sampled_s = time.monotonic()

    def read(self) -> Values:
        """The means since the last reading."""
        values = dict.fromkeys(self._scales, math.nan)
        if time.monotonic() - self._sampled_s < _SHORTEST_S:
            return values
        with contextlib.suppress(pynvml.NVMLError):
            self._advance()
            self._request.sample1, self._request.sample2 = self._old, self._new
            pynvml.nvmlGpmMetricsGet(self._request)
            for (name, scale), result in zip(self._scales.items(), self._results, strict=True):
                if result.nvmlReturn == pynvml.NVML_SUCCESS:
                    values[name] = result.value * scale
        return values
