"""Small /proc and /sys trees, and two ways to watch their counters move. All are synthetic."""

import json
import math
import os
from pathlib import Path

import numpy as np

from remorapy.collect import catalog
from remorapy.collect.collector import Host
from remorapy.record.node import Raw
from remorapy.record.run import Request, Run
from remorapy.reduce.samples import derive
from rigs.running import python, remorapy

PAGE = os.sysconf("SC_PAGE_SIZE")
CLIENT = "ffff8b4e2f3ee000"
PROC, DEBUG = "proc/fs/lustre", "sys/kernel/debug/lustre"
SCRATCH = {"proc/mounts": "10.0.0.1@o2ib:10.0.0.2@o2ib:/big-fs /scratch lustre rw 0 0\n"}
RAPL = "sys/class/powercap/intel-rapl"
CRAY = "sys/cray/pm_counters"
_ADVANCE = """
    import glob, json, os, time

    def wait_for_a_whole_sample():
        sizes = set()
        while len(sizes) < 3:
            sizes.update(map(os.path.getsize, glob.glob("remora_*/nodes/*.spool")))
            time.sleep(0.01)

    for stage in json.load(open("stages.json")):
        wait_for_a_whole_sample()
        for path, text in stage.items():
            path = "root/" + path
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open("next", "w") as file:
                file.write(str(text))
            os.remove(path) if text is None else os.replace("next", path)
    wait_for_a_whole_sample()
"""


def write(files, root="root"):
    """None removes a file."""
    Path(root).mkdir(exist_ok=True)
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(content if isinstance(content, bytes) else str(content).encode())


def run(collectors, first, *stages, env=None):
    """The real command, around a job that moves the tree on from stage to stage."""
    write(first)
    Path("stages.json").write_text(json.dumps(stages))
    collectors += " io"  # so that the spool grows at each sample
    options = ("--sysroot", "root", "--no-html", "-p", 0.1, "--collectors", collectors)
    result = remorapy(*options, *python(_ADVANCE), env=env)
    assert result.returncode == 0, result.stderr
    return result


class Watched:
    """One collector in this process. Each reading counts as a second after the last."""

    def __init__(self, name, first=None, root="root", nodes=1, **settings):
        if first is not None:
            write(first, root)
        settings["sysroot"] = os.path.abspath(root)
        run = Run("id", [], "", 0, "local", nodes, Request(), {}, settings, "", os.getpid(), None)
        self.root, self.facts, self.warnings, self.rows = root, {}, [], []
        self.host = Host("n1", run, self._record, lambda _, text: self.warnings.append(text))
        self.collector = catalog.available()[name]()(self.host)

    def _record(self, kind, *fields):
        self.facts |= fields[0] if kind == "facts" else {}

    def read(self, files=None, last=False):
        if files:
            write(files, self.root)
        self.host.stopping = last
        self.rows.append(self.collector.read())
        return self.rows[-1]

    def samples(self):
        """By key, as the record would be reduced."""
        metrics = {metric.name: metric for metric in self.collector.metrics}
        time_s, found = np.arange(len(self.rows), dtype=float), {}
        for key in {key for row in self.rows for key in row}:
            name, _, instance = key.partition(":")
            values = np.array([[row.get(key, math.nan)] for row in self.rows], float)
            limits = (self.collector.wraps, self.collector.ceilings)
            limits = (np.array([each.get(key, 0)], float) for each in limits)
            found[key] = derive(Raw(metrics[name], "", [instance], time_s, values, *limits))
        return found

    def totals(self):
        totals = {key: float(samples.totals()[0]) for key, samples in self.samples().items()}
        return {key: round(total, 3) for key, total in totals.items() if not math.isnan(total)}


def watch(name, first, *stages, **settings):
    watched = Watched(name, first, **settings)
    for number, stage in enumerate([{}, *stages]):
        watched.read(stage, last=number == len(stages))
    return watched


def lustre_stats(read=(0, 0), write=(0, 0), **operations):
    """`read` and `write` are (calls, bytes)."""
    lines = ["snapshot_time             1700000000.25 secs.nsecs"]
    for name, (calls, size) in (("read", read), ("write", write)):
        if calls:
            lines.append(f"{name}_bytes   {calls} samples [bytes] 1 4194304 {size} {size * 77}")
            lines.append(f"{name}         {calls} samples [usecs] 3 900 {calls * 50} 12345")
    lines += [f"{name}  {n} samples [usecs] 1 9 {n * 5} 99" for name, n in operations.items() if n]
    return "\n".join(lines) + "\n"


def llite(top=DEBUG, name="big-fs", client=CLIENT, **counts):
    return {f"{top}/llite/{name}-{client}/stats": lustre_stats(**counts)}


def md_stats(**operations):
    return {f"{PROC}/mdc/big-fs-MDT0000-mdc-{CLIENT}/md_stats": lustre_stats(**operations)}


def osc_folder(target, top=PROC):
    return f"{top}/osc/big-fs-OST{target:04x}-osc-{CLIENT}"


def osc_for_users(target, reads=None, writes=None):
    """What Lustre 2.12 to 2.16 show of RPCs, which are given as {bytes: how many}."""
    both, rows, averages = (reads or {}, writes or {}), {}, ""
    for column, (name, rpcs) in enumerate(zip(("read", "write"), both, strict=True)):
        for size, count in rpcs.items():
            rows.setdefault((math.ceil(size / PAGE) - 1).bit_length(), [0, 0])[column] += count
        if rpcs:
            mean = sum(size * count for size, count in rpcs.items()) // sum(rpcs.values())
            averages += f"    {name}_data_averages:\n       bytes_per_rpc: {mean}\n"
    head = "\n\t\t\tread\t\t\twrite\n{:22}rpcs   % cum % |       rpcs   % cum %\n"
    line = "{}:\t\t{:10}   0   0   | {:10}   0   0\n"
    table = "snapshot_time: 1700000000.25\nread RPCs in flight:  0\n" + head.format("pages per rpc")
    for power in range(max(rows, default=0) + 1):
        table += line.format(2**power, *rows.get(power, (0, 0)))
    for title, length in (("rpcs in flight", 16), ("offset", 26)):
        table += head.format(title) + "".join(line.format(n, 555, 777) for n in range(length))
    state = "import:\n    state: FULL\n" + "    connection_attempts: 1\n" * 45
    return {
        f"{osc_folder(target)}/rpc_stats": table,
        f"{osc_folder(target)}/import": state + averages,
    }


def nfs_mount(export="server:/home", point="/home", read=0, write=0, age=99999, **operations):
    lines = [
        f"device {export} mounted on {point} with fstype nfs4 statvers=1.1",
        f"\tage:\t{age}",
        f"\tbytes:\t{read * 3} {write * 3} 0 0 {read} {write} 1 1 ",
        "\txprt:\ttcp 0 0 1 0 0 5 5 0 5 0",
        "\tper-op statistics",
    ]
    operations = {"NULL": 9, "READ": 0, "WRITE": 0, "GETATTR": 0, "SEQUENCE": read} | operations
    lines += [f"\t{name:>12}: {n} {n} 0 100 200 1 2 3 0" for name, n in operations.items()]
    return "\n".join(lines) + "\n\n"


def mountstats(*blocks):
    return {
        "proc/self/mountstats": "device proc mounted on /proc with fstype proc\n" + "".join(blocks)
    }


def dvs(opens=0, failed=0, reads=0):
    stats = f"RQ_OPEN: {opens} {failed} 0 0 0.000 0.000\nRQ_READPAGES_RQ: {reads} 0 0 0 0.0 0.0\n"
    stats += f"aio_read: {reads} 0 0.000 0.1\nopen: {opens} 0 0.000 0.1\nread_min_max: 1 4096\n"
    return {
        "proc/fs/dvs/mounts/0/mount": "local-mount /projects\nremote-path /gpfs/projects\n",
        "proc/fs/dvs/mounts/0/stats": stats + "IPC requests: 0 0\n",
    }


def port(
    device="mlx5_0", layer="InfiniBand", rate="100 Gb/sec (4X EDR)", group="counters", **counters
):
    folder = f"sys/class/infiniband/{device}/ports/1"
    files = {"state": "4: ACTIVE\n", "link_layer": f"{layer}\n", "rate": f"{rate}\n"}
    files |= {f"{group}/{name}": f"{value}\n" for name, value in counters.items()}
    return {f"{folder}/{name}": text for name, text in files.items()}


def cxi(number=0, **counters):
    device = f"sys/class/cxi/cxi{number}/device"
    files = {f"{device}/telemetry/{name}": f"{n}@1700000000.5\n" for name, n in counters.items()}
    return files | {f"{device}/port/speed": "BS_200G\n"}


def rapl(zone, name, joules, range_j=262_143):
    files = {"name": name, "energy_uj": joules * 10**6, "max_energy_range_uj": range_j * 10**6}
    return {f"{RAPL}{zone}/{file}": f"{text}\n" for file, text in files.items()}


def cray(**joules):
    return {f"{CRAY}/{name}": f"{n} J 1700000000000000 us\n" for name, n in joules.items()}


def hwmon(number, name, below="", **files):
    top = f"sys/class/hwmon/hwmon{number}"
    return {f"{top}/name": name} | {f"{top}/{below}{f}": f"{text}\n" for f, text in files.items()}


def meter(number, watts, label="", window_ms=1000):
    files = {"average": watts * 10**6, "oem_info": label, "average_interval": window_ms}
    return hwmon(number, "power_meter", "device/", **{f"power1_{f}": v for f, v in files.items()})


def program(name, script):
    """A stand-in on the PATH that this returns."""
    write({name: f"#!/bin/bash\n{script}\n"}, "programs")
    Path("programs", name).chmod(0o755)
    return f"{os.path.abspath('programs')}:{os.environ['PATH']}"
