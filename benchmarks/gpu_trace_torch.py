"""Known PyTorch loads for gpu_trace.py. Each prints what it did as JSON."""

import json
import sys
import time

import torch


def train(steps):
    """A step is a copy in, a product, an activation and a copy of one number out."""
    with torch.cuda.nvtx.range("set-up"):
        host = torch.ones(4096, 4096, dtype=torch.float64).pin_memory()
        x, y = (torch.empty_like(host, device="cuda") for _ in range(2))
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(steps)]
        x.copy_(host)
        torch.mm(x, x, out=y).relu_()  # loads the kernels
        torch.cuda.synchronize()
    began_s = time.monotonic()
    with torch.cuda.nvtx.range("pipeline"):
        for before, after in events:
            x.copy_(host, non_blocking=True)
            before.record()
            torch.mm(x, x, out=y).relu_()
            after.record()
            y[0, 0].item()
    phase_s = time.monotonic() - began_s
    kernel_s = sum(before.elapsed_time(after) for before, after in events) / 1000
    return {
        "launches": 2 * (steps + 1),
        "copies": 2 * steps + 1,
        "bytes": (steps + 1) * host.nbytes + 8 * steps,
        "kernel_s": kernel_s * (steps + 1) / steps,
        "phase_s": phase_s,
    }


def tiny(count):
    x = torch.empty(1, device="cuda").add_(1)
    torch.cuda.synchronize()
    began_s = time.monotonic()
    for _ in range(count):
        x.add_(1)
    torch.cuda.synchronize()
    return {"launches": count + 1, "copies": 0, "launch_s": (time.monotonic() - began_s) / count}


def profiled(count):
    """With PyTorch's own profiler, which uses CUPTI too."""
    tiny(count)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        tiny(count)
        time.sleep(1.2)
    tiny(count)
    return {"profiled": sum("elementwise" in event.name for event in profile.events())}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
