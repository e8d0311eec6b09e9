"""What must hold after every trial."""

import math
import os
import time
from pathlib import Path

import h5py
import psutil

from rigs.running import Output

OUTLIVE_S = 20
OUTPUTS = ("remora_summary.txt", "remora_summary.json", "remora_summary.html", "remora.h5")


def living(belongs):
    """The processes of which `belongs` holds, less zombies."""
    found = []
    for pid in psutil.pids():  # process_iter would remember those of another PID namespace
        try:
            process = psutil.Process(pid)
            if belongs(process) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
        except (psutil.Error, OSError):
            continue
    return found


def nothing_stays(find):
    deadline_s = time.monotonic() + OUTLIVE_S
    while left := find():
        assert time.monotonic() < deadline_s, f"left behind: {[p.cmdline() for p in left]}"
        time.sleep(0.05)


def only_our_lines(stderr, job_lines):
    """Beside the job's own lines: single messages of ours, and at most one summary."""
    assert "Traceback" not in stderr, stderr
    assert "monitoring failed" not in stderr, stderr
    assert "can't write the report" not in stderr, stderr
    assert stderr.count("REMORAPY SUMMARY") <= 1, stderr
    before, _, _ = stderr.partition("REMORAPY SUMMARY")
    others = [line for line in before.splitlines() if not line.startswith(("remorapy: ", "="))]
    assert others == job_lines, stderr


def valid_report(directory, done, status, longest_s):
    """Judge a finished `remorapy report`. Returns how much of the run it could tell.

    `status` is the job's as subprocess gives it, or None if it is not to be compared.
    """
    assert "Traceback" not in done.stderr, done.stderr
    if done.returncode:
        assert done.returncode == 1, done
        assert done.stderr.count("\n") == 1, done.stderr
        assert "nodes/run" in done.stderr, done.stderr  # all else can be done without
        return "damage named"
    assert not [name for name in OUTPUTS if not (Path(directory) / name).exists()]
    output = Output(directory)
    summary = output.summary
    assert done.stdout == output.text
    assert summary["complete"] != ("Incomplete Record" in output.text), output.text
    ending = -summary["signal"] if summary["signal"] else summary["exit_code"]
    assert status is None or ending == status or (ending is None and not summary["complete"])
    assert 0 <= summary["elapsed_s"] <= longest_s, summary["elapsed_s"]
    most = {"cpu_s": longest_s * os.cpu_count(), "memory_peak_bytes": psutil.virtual_memory().total}
    with h5py.File(Path(directory) / "remora.h5", locking=False) as file:
        for name, node in summary["nodes"].items():
            assert node["state"] == "ok" or not summary["complete"]
            for key, limit in most.items():
                assert 0 <= (node.get(key) or 0) <= limit, (key, node)
            if node["state"] == "ok":
                times = [len(group["time_s"]) for group in file[f"nodes/{name}/samples"].values()]
                assert max(times) == node["samples"], f"{name}.h5 has lost samples"
    return "complete" if summary["complete"] else "incomplete"


def flat(sizes_bytes, slack_bytes=2 << 20):
    """After the first quarter, in which things are still being imported and opened."""
    settled = sizes_bytes[math.ceil(len(sizes_bytes) / 4) :]
    assert len(settled) > 1
    assert max(settled) - settled[0] < slack_bytes, f"memory grew: {settled[0]} to {max(settled)}"
