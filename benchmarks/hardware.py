"""What a sample costs on large hardware: 500 Lustre targets, 480 CPUs, 300 NFS mounts, 8 ports.

The trees are ordinary files, so the kernel's work of printing its counters is not included.
Times are CPU times of this process, as medians.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from remorapy.agent.probe import Probe
from remorapy.collect import catalog
from remorapy.collect.collector import Unavailable
from remorapy.record import spool
from rigs import sysroots as trees

ROUNDS = 8
MIB = 1 << 20
NEW = ("lustre", "lnet", "nfs", "dvs", "gpfs", "mounts", "infiniband", "slingshot", "topology")


def merged(parts):
    return {path: text for part in parts for path, text in part.items()}


def lustre_estimate(n, targets=500):
    rpcs = {4096: n + 1, 4 * MIB: 1000 + n}
    return trees.SCRATCH | merged(trees.osc_for_users(t, rpcs, rpcs) for t in range(targets))


def lustre_osc(n):
    stats = trees.lustre_stats((n, n * MIB), (n, n * MIB), ost_read=n, ost_write=n, obd_ping=n)
    return trees.SCRATCH | {f"{trees.osc_folder(t)}/stats": stats for t in range(500)}


def nfs(n):
    operations = {f"OP{i}": n for i in range(55)} | dict.fromkeys(("OPEN", "CLOSE", "LOOKUP"), n)
    mounts = (trees.nfs_mount(f"s:/{i}", f"/m/{i}", n, n, **operations) for i in range(300))
    return trees.mountstats(*mounts)


def ports(n):
    names = ("port_xmit_data", "port_rcv_data", "port_xmit_packets", "port_rcv_packets")
    counters = dict.fromkeys((*names, "port_xmit_wait", "symbol_error", "link_downed"), n)
    return merged(trees.port(f"mlx5_{i}", **counters) for i in range(8))


def large_node(n):
    """480 CPUs in 16 sockets, 48 disks and 48 interfaces."""
    ticks = f"{81234567 + n} 1234 5678901 987654321 45678 0 98765 0 0 0\n"
    stat = f"cpu  {ticks}" + "".join(f"cpu{cpu} {ticks}" for cpu in range(480))
    files = {
        "proc/stat": stat + "intr" + " 12345" * 4000 + "\n",
        "proc/meminfo": Path("/proc/meminfo").read_text(),
        "proc/vmstat": Path("/proc/vmstat").read_text(),
        "proc/diskstats": "".join(f"259 {i} nvme{i}n1{f' {n}2345' * 17}\n" for i in range(48)),
        "proc/net/dev": "".join(f"eth{i}:{f' {n}2345' * 16}\n" for i in range(48)),
    }
    for node in range(16):
        folder = f"sys/devices/system/node/node{node}"
        names = ("MemTotal", "MemFree", "MemUsed", *["Other"] * 30, "AnonPages")
        files[f"{folder}/meminfo"] = "".join(f"Node {node} {name}: 12345678 kB\n" for name in names)
        files[f"{folder}/numastat"] = f"numa_hit {n}\nnuma_miss 0\nlocal_node {n}\nother_node 0\n"
        files |= trees.rapl(f":{node}", f"package-{node}", n) | trees.rapl(f":{node}:0", "dram", n)
        files |= trees.hwmon(node, "coretemp", temp1_input=50_000)
    return files


def measure(title, names, tree, target=""):
    """Through the agent's own path: read, pack, and append to a spool."""
    with tempfile.TemporaryDirectory() as root:
        host = trees.Watched("cpu", tree(1), root).host
        writer = spool.Writer()
        writer.create(f"{root}/spool")
        probes = [Probe(n, catalog.available()[n](), host, writer, lambda *_: None) for n in names]
        costs_s, waits_s = [], []
        for n in range(ROUNDS):
            trees.write(tree(n + 2), root)
            host.job.expire()
            began_s = time.process_time()
            for probe in probes:
                probe._due_s = 0.0
                probe.sample()
            writer.flush()
            costs_s.append(time.process_time() - began_s)
            waits_s.append(max(1.0, min(probe._collector.every_s for probe in probes)))
        cost_s, wait_s = statistics.median(costs_s[1:]), statistics.median(waits_s[1:])
        print(
            f"{title:34}{costs_s[0] * 1e3:8.2f}{cost_s * 1e3:9.2f}{wait_s:8.0f}"
            f"{cost_s / wait_s:9.3%}  {target}"
        )


def absent():
    host, total_s = trees.Watched("cpu", root="/").host, 0.0
    for name in (*NEW, "power", "temperature"):
        kind, began_s = catalog.available()[name](), time.process_time()
        try:
            kind(host)
        except Unavailable:
            total_s += time.process_time() - began_s
    print(f"\nFinding absent what this machine lacks: {total_s * 1e3:.2f} ms for all collectors")


def main():
    os.chdir(tempfile.gettempdir())
    print(f"{'':34}first ms  each ms  every s  of a core")
    half_percent = "target: under 0.5%"
    measure("500 OSTs, estimate, all busy", ["lustre"], lustre_estimate, half_percent)
    measure("500 OSTs, estimate, idle", ["lustre"], lambda _: lustre_estimate(1), half_percent)
    measure("500 OSTs, osc stats", ["lustre"], lustre_osc, half_percent)
    measure("16 OSTs, estimate, all busy", ["lustre"], lambda n: lustre_estimate(n, 16))
    measure("llite", ["lustre"], lambda n: trees.SCRATCH | trees.llite(read=(n, n), open=n))
    measure("300 NFS mounts", ["nfs"], nfs)
    measure("8 InfiniBand ports", ["infiniband"], ports)
    measure("480 CPUs, cpu alone", ["cpu"], large_node)
    everything = ["cpu", "memory", "numa", "disk", "ethernet", "power", "temperature"]
    measure("480 CPUs, every node-wide source", everything, large_node, "target: at most 5 ms")
    absent()


if __name__ == "__main__":
    main()
