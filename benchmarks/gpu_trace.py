"""Checks `--gpu-trace` against known loads on a real GPU, and measures what it costs.

Needs an NVIDIA GPU that nothing else uses, nvcc, ncu, and PyTorch beside remorapy. It takes about
3 minutes, and exits with 1 if a target is missed.
"""

import argparse
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu import check, missed, monitored

HERE = Path(__file__).resolve().parent
TORCH = [sys.executable, HERE / "gpu_trace_torch.py"]
FINDINGS = {"tiny-kernels", "small-copies", "pageable-copies", "no-copy-overlap"}
RECORDS = """
    SELECT start_s, time_s, stream, 'kernel', symbol, blocks
        FROM kernel_records JOIN kernel_names USING (kernel)
    UNION ALL SELECT start_s, time_s, stream, direction, memory, bytes FROM copy_records
    ORDER BY 1
"""


def traced(folder, *load):
    """What the program says that it did, the summary, and its directory."""
    command, output = monitored(folder, "--gpu-trace")
    done = subprocess.run([*command, *load], capture_output=True, text=True)
    if "remorapy: " in done.stderr or done.returncode not in (0, -9):
        print(f"  exit {done.returncode}: {done.stderr}")
        missed.append("a clean run")
    summary = json.loads((output / "remora_summary.json").read_text())
    return json.loads(done.stdout.splitlines()[-1]), summary, output


def expect(what, found, expected):
    print(f"  {what}: {found}", "ok" if found == expected else f"MISSED, expected {expected}")
    if found != expected:
        missed.append(what)


def record(output, said, path):
    """The first records, in nanoseconds since the very first, for tests/rigs/gpu/trace/."""
    database = output / "trace.db"
    export = ["remorapy", "export", output, "--format", "sqlite", "-o", database]
    subprocess.run(export, check=True, capture_output=True)
    rows = sqlite3.connect(database).execute(RECORDS).fetchmany(300)
    lines = [f"# {json.dumps(said)}"]
    for start_s, time_s, *rest in rows:
        times = round((start_s - rows[0][0]) * 1e9), round(time_s * 1e9)
        lines.append(",".join(map(str, (*times, *rest))))
    path.write_text("\n".join(lines) + "\n")


def accuracy(folder, program, arguments):
    loads = {
        "serial": ([program, "serial", "80"], {"no-copy-overlap"}),
        "streams": ([program, "streams", "80"], set()),
        "pageable": ([program, "pageable", "20"], {"pageable-copies"}),
        "small": ([program, "small", "50000"], {"small-copies"}),
        "tiny": ([program, "tiny", "3000000"], {"tiny-kernels"}),
        "graph": ([program, "graph", "3000000"], {"tiny-kernels"}),
        "torch": ([*TORCH, "train", "60"], {"no-copy-overlap"}),
    }
    for name, (load, findings) in loads.items():
        print(f"{name}:")
        said, summary, output = traced(folder, *load)
        trace, (node,) = summary["gpu_trace"], summary["nodes"].values()
        expect("launches", trace["launches"], said["launches"])
        expect("copies", trace["copy_count"], said["copies"])
        expect("bytes", trace["transfers"]["bytes"], said.get("bytes", 0))
        expect("findings", {f["id"] for f in summary["findings"]} & FINDINGS, findings)
        expect("shortfalls", trace["shortfalls"], [])
        print(f"  monitor: {node['monitor_cpu_s']:.2f} s of CPU in {summary['elapsed_s']:.1f} s")
        if "phase_s" in said:
            phases = {phase["name"]: phase["elapsed_s"] for phase in summary["phases"]}
            check("NVTX range, error", abs(phases["pipeline"] / said["phase_s"] - 1), 0.01, ".2%")
            overlap = trace["transfers"]["overlap_fraction"]
            print(f"  {said['phase_s']:.3f} s, overlap {overlap:.1%}")
        if name in ("serial", "torch"):  # with several streams, events also time the queue
            total_s = sum(kernel["total_s"] for kernel in summary["kernels"])
            check("kernel time against events", abs(total_s / said["kernel_s"] - 1), 0.05, ".2%")
            profile(trace["ncu_command"], summary["kernels"][0]["function"])
        if arguments.record and name != "graph":
            record(output, said, Path(arguments.record, f"{name}.csv"))


def profile(command, function):
    print(f"  $ {command}")
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    profiled = [line for line in done.stdout.splitlines() if line.startswith("==PROF== Profiling")]
    expect("ncu profiled it once", [function[:20] in line for line in profiled], [True])
    expect("ncu shows counters", "Compute (SM) Throughput" in done.stdout, True)


def company(folder, *_):
    print("with torch.profiler:")
    said, summary, _ = traced(folder, *TORCH, "profiled", "1000")
    expect("launches that it saw", said["profiled"], 1001)
    expect("the summary says so", "took CUPTI over" in str(summary["gpu_trace"]), True)


def killed(folder, program, _):
    print("killed while busy:")
    said, summary, _ = traced(folder, program, "killed", "500")
    trace = summary["gpu_trace"]
    lost_s = (said["launches"] - trace["launches"]) * summary["kernels"][0]["mean_s"]
    check(f"{trace['launches']} of {said['launches']} launches kept, s lost", lost_s, 1.5, ".2f")
    expect("the summary says so", "did not exit normally" in str(trace["shortfalls"]), True)


def cost(folder, program, arguments):
    loads = {"C++": [program, "tiny", "500000"], "graph": [program, "graph", "500000"]}
    for name, load in (loads | {"PyTorch": [*TORCH, "tiny", "200000"]}).items():
        bare, extra = [], []
        for _ in range(arguments.pairs):
            bare.append(json.loads(subprocess.check_output(load))["launch_s"] * 1e6)
            extra.append(traced(folder, *load)[0]["launch_s"] * 1e6 - bare[-1])
        print(
            f"{name}: {statistics.median(bare):.2f} us a launch, and", *map("{:+.2f}".format, extra)
        )
        check(f"{name}, us more, median", statistics.median(extra), 2, ".2f")


def main():
    parts = {part.__name__: part for part in (accuracy, company, killed, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--record", metavar="DIR", help="keep records, for tests/rigs/gpu/trace/")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/loads"
        subprocess.run(["nvcc", "-arch=native", "-o", program, HERE / "gpu_trace.cu"], check=True)
        for name in arguments.parts:
            parts[name](folder, program, arguments)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
