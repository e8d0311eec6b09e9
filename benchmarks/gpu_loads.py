"""Known loads for benchmarks/gpu.py: `gpu_loads.py SECONDS NAME...` prints what it timed, as JSON.

Without a name, it does so for each name that it reads from stdin. Each load returns one step, and
the operations or bytes of that step.
"""

import json
import sys
import time
from functools import partial

import torch

N = 8192
GIB = 1 << 30


def product(dtype, tf32=False):
    torch.backends.cuda.matmul.allow_tf32 = tf32
    a, b, c = (torch.randn(N, N, device="cuda", dtype=dtype) for _ in range(3))
    return partial(torch.mm, a, b, out=c), 2 * N**3


def int8():
    a, b = (torch.randint(-100, 100, (N, N), device="cuda", dtype=torch.int8) for _ in range(2))
    return partial(torch._int_mm, a, b.t()), 2 * N**3


def fp8():
    a, b = (torch.randn(N, N, device="cuda").to(torch.float8_e4m3fn) for _ in range(2))
    one = torch.ones((), device="cuda")
    return partial(torch._scaled_mm, a, b.t(), one, one, out_dtype=torch.bfloat16), 2 * N**3


def add():
    a, b, c = (torch.rand(GIB // 4, device="cuda") for _ in range(3))
    return partial(torch.add, a, b, out=c), 3 * GIB


def tiny():
    a = torch.zeros(16, device="cuda")
    return lambda: [a.add_(1) for _ in range(100)], 100


def copy(pinned):
    host, device = torch.ones(GIB // 16, pin_memory=pinned), torch.empty(GIB // 16, device="cuda")
    return partial(device.copy_, host), GIB // 4


LOADS = {
    "fp32": partial(product, torch.float32),
    "tf32": partial(product, torch.float32, tf32=True),
    "fp16": partial(product, torch.float16),
    "bf16": partial(product, torch.bfloat16),
    "fp64": partial(product, torch.float64),
    "int8": int8,
    "fp8": fp8,
    "add": add,
    "spin": lambda: (partial(torch.cuda._sleep, 20_000_000), 1),
    "tiny": tiny,
    "pageable": partial(copy, pinned=False),
    "pinned": partial(copy, pinned=True),
}


def timed(name, seconds):
    step, amount = LOADS[name]()
    step()
    torch.cuda.synchronize()
    began_s, steps = time.time(), 0
    while time.time() - began_s < seconds:
        for _ in range(8):
            step()
        torch.cuda.synchronize()
        steps += 8
    ended_s = time.time()
    free, total = torch.cuda.mem_get_info()
    return {
        "began_s": began_s,
        "ended_s": ended_s,
        "rate": steps * amount / (ended_s - began_s),
        "total": (steps + 1) * amount,
        "memory_bytes": total - free,
    }


if __name__ == "__main__":
    for names in [sys.argv[2:]] if sys.argv[2:] else map(str.split, sys.stdin):
        print(json.dumps({name: timed(name, float(sys.argv[1])) for name in names}), flush=True)
