"""Plays the parts of the CUDA driver and NVTX in a job, for the library of `--gpu-trace`."""

import array
import ctypes
import functools
import os
import time
from pathlib import Path

_DIRECTIONS = {"host to GPU": 1, "GPU to host": 2, "within GPU": 8, "GPU to GPU": 10}
_MEMORIES = {"pageable": 1, "pinned": 2, "device": 3}
cupti = ctypes.CDLL(os.environ["CUDA_HOME"] + "/lib64/libcupti.so")


@functools.cache
def _address(name):
    """Of a copy that outlives Python, as the last flush does."""
    strdup = ctypes.CDLL(None).strdup
    strdup.restype = ctypes.c_void_p
    return strdup(name.encode())


def start_cuda():
    ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()


def recorded(name):
    """Rows of start and time in nanoseconds, stream, what, symbol or memory, blocks or bytes."""
    lines = Path(__file__).with_name(f"{name}.csv").read_text().splitlines()[1:]
    return [[int(f) if f.isdigit() else f for f in line.split(",")] for line in lines]


def _numbers(zero_ns, device, start, length, stream, what, detail, amount):
    common = zero_ns + start, zero_ns + start + length, device, stream, amount
    if what == "kernel":
        return 4, *common, _address(detail), 0, 0, 0
    if what == "memset":
        return 2, *common, 0, 0, 0, 0
    ends = (3, _MEMORIES[detail]) if what == "GPU to host" else (_MEMORIES[detail], 3)
    return 5 if what == "GPU to GPU" else 1, *common, 0, _DIRECTIONS[what], *ends


def play(rows, times=1, device=0):
    """One after another, and no faster than they were recorded."""
    length_ns, zero_ns = max(row[0] + row[1] for row in rows), time.time_ns()
    for turn in range(times):
        start_ns = zero_ns + turn * length_ns
        numbers = array.array("Q", (n for row in rows for n in _numbers(start_ns, device, *row)))
        time.sleep(max(0, start_ns + length_ns - time.time_ns()) / 1e9)
        cupti.replay(ctypes.c_void_p(numbers.buffer_info()[0]), ctypes.c_size_t(len(rows)))


class Nvtx:
    """NVTX gives a tool a table of pointers to fill for each of its modules."""

    def __init__(self):
        pointer, size = ctypes.c_void_p, 16
        slots = {module: (pointer * size)() for module in (1, 5)}
        tables = {
            module: (pointer * size)(*(ctypes.addressof(own) + 8 * i for i in range(size)))
            for module, own in slots.items()
        }

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, pointer, pointer)
        def functions(module, table, count):
            pointer.from_address(table).value = ctypes.addressof(tables[module])
            ctypes.c_uint.from_address(count).value = size
            return 1

        callbacks = (pointer * 2)(16, ctypes.cast(functions, pointer))
        export = ctypes.CFUNCTYPE(pointer, ctypes.c_uint)(lambda _: ctypes.addressof(callbacks))
        ctypes.CDLL(os.environ["NVTX_INJECTION64_PATH"]).InitializeInjectionNvtx2(export)
        core = slots[1]
        self.push = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(core[9])
        self.pop = ctypes.CFUNCTYPE(ctypes.c_int)(core[11])
        self.start = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)(core[5])
        self.end = ctypes.CFUNCTYPE(None, ctypes.c_uint64)(core[7])
