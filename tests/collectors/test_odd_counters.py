"""Every collector of node-wide counters, on files that misbehave and on those of real nodes."""

import math
import random
import shutil

import numpy as np
import pytest

from remorapy.collect import catalog
from remorapy.collect.collector import Unavailable
from rigs import sysroots as trees
from rigs.running import ROOT, remorapy
from rigs.sysroots import Watched

CAPTURES = ROOT.parent / "shared/captures"
_NODE = "sys/devices/system/node/node"
_GPFS = (
    "_fs_io_s_ _rc_ 0 _cl_ a _fs_ g _br_ {0} _bw_ {0} _oc_ 1 _cc_ 1 _rdc_ 1 _wc_ 1 _dir_ 1 _iu_ 1"
)

# By collector: its files when a counter stands at n, and that counter's key and unit.
SOURCES = {
    "lustre llite": (
        lambda n: trees.SCRATCH | trees.llite(read=(n, n), open=n),
        "lustre.read:/scratch",
        1,
    ),
    "lustre estimate": (
        lambda n: trees.SCRATCH | trees.osc_for_users(0, {trees.PAGE: n}) | trees.md_stats(close=n),
        "lustre.read:/scratch",
        trees.PAGE,
    ),
    "lnet": (lambda n: {"proc/sys/lnet/stats": f"0 1 0 {n} {n} 0 0 {n} {n} 0 0\n"}, "lnet.sent", 1),
    "nfs": (lambda n: trees.mountstats(trees.nfs_mount(read=n, READ=n)), "nfs.read:/home", 1),
    "dvs": (lambda n: trees.dvs(n, 0, n), "dvs.reads:/projects", 1),
    "gpfs": (
        lambda n: {"proc/mounts": "g /g gpfs rw 0 0\n", "answer": _GPFS.format(n)},
        "gpfs.read:/g",
        1,
    ),
    "infiniband": (
        lambda n: trees.port(port_xmit_data=n, port_rcv_data=n, symbol_error=n, port_xmit_wait=n),
        "infiniband.sent:mlx5_0/1",
        4,
    ),
    "slingshot": (lambda n: trees.cxi(hni_sts_tx_ok_octets=n), "slingshot.sent:cxi0", 1),
    "power rapl": (lambda n: trees.rapl(":0", "package-0", n, 10**7), "power.energy:package-0", 1),
    "power cray": (lambda n: trees.cray(energy=n, cpu_energy=n), "power.energy:node", 1),
    "power meter": (lambda n: trees.meter(0, n % 900 + 1), None, 0),
    "temperature": (lambda n: trees.hwmon(0, "k10temp", temp1_input=30_000 + n % 50_000), None, 0),
    "cpu": (
        lambda n: {"proc/stat": "".join(f"cpu{c} {n} 0 0 9 {n} 0 0 0 0 0\n" for c in (" ", 0, 7))},
        "cpu.core:7",
        0.01,
    ),
    "memory": (
        lambda n: {
            "proc/meminfo": f"MemTotal: {n} kB\nMemFree: 5 kB\n",
            "proc/vmstat": f"pswpin {n}\n",
        },
        "memory.swapped_in",
        trees.PAGE,
    ),
    "numa": (
        lambda n: {
            f"{_NODE}8/numastat": f"numa_hit {n}\n",
            f"{_NODE}8/meminfo": f"\nNode 8 MemFree: {n} kB\n",
        },
        "numa.hits:8",
        1,
    ),
    "disk": (lambda n: {"proc/diskstats": " 8 0 sda" + f" {n}" * 11 + "\n"}, "disk.read:sda", 512),
    "ethernet": (
        lambda n: {"proc/net/dev": " eth0:" + f"{n} " * 16 + "\n"},
        "ethernet.sent:eth0",
        1,
    ),
}


@pytest.fixture(autouse=True)
def _mmpmon(_isolated, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", trees.program("mmpmon", f'cat "{tmp_path}/root/answer"'))


def _spoil(rng, text):
    data = str(text).encode()
    words = data.split(b" ")
    words[rng.randrange(len(words))] = rng.choice(
        [b"N/A", b"", b"\xff\xfe", b"-5", b"1e9", b"9" * 19]
    )
    return rng.choice(
        [
            None,
            b"",
            b"N/A (no PMA)\n",
            rng.randbytes(60),
            data[: rng.randrange(len(data))],
            b" ".join(words),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("source", [name for name, fields in SOURCES.items() if fields[1]])
def test_gaps_and_text_lose_nothing_and_a_reset_only_its_own_interval(source, seed):
    files, key, unit = SOURCES[source]
    rng, count, expected = random.Random(seed), 10**5, 0
    watched = Watched(source.split()[0], files(count))
    watched.read()
    moving = [path for path, text in files(1).items() if files(2)[path] != text]
    for step in range(12):
        if step == 6:
            count = 1
        else:
            if rng.random() < 0.5:
                watched.read(dict.fromkeys(moving, rng.choice([None, "", "N/A (no PMA)\n"])))
            gain = rng.randrange(200)
            count, expected = count + gain, expected + gain
        watched.read(files(count))
    assert watched.totals()[key] == pytest.approx(expected * unit)


@pytest.mark.parametrize("source", SOURCES)
def test_damaged_files_give_no_failure_and_no_negative_or_absurd_rate(source):
    files, opened = SOURCES[source][0], 0
    for seed in range(4 if source == "gpfs" else 25):
        rng = random.Random(seed)
        shutil.rmtree("root", ignore_errors=True)

        def stage(step, rng=rng):
            sound = files(10**5 + 100 * step)
            return {p: _spoil(rng, t) if t and rng.random() < 0.3 else t for p, t in sound.items()}

        try:
            watched = Watched(source.split()[0], stage(0))
            for step in range(8):
                watched.read(stage(step), last=step == 7)
        except Unavailable:
            continue
        opened += 1
        for key, samples in watched.samples().items():
            values = samples.values[~np.isnan(samples.values)]
            is_size = samples.metric.kind == "gauge" and samples.metric.unit == "B"
            if samples.metric.scope == "node" and not is_size:
                assert ((values >= 0) & (values < 1e13)).all(), (seed, key, values)
    assert opened


def _capture(name):
    if not CAPTURES.is_dir():
        pytest.skip("there are no captures of real nodes beside the repository")
    return CAPTURES / name


def test_every_collector_reads_every_capture():
    folders = [path for path in _capture("").iterdir() if path.is_dir()]
    working = set()
    for folder in folders:
        for name in catalog.available().keys() - {
            "gpu",
            "processes",
            "io",
            "gpfs",
            "marks",
            *catalog.OPT_IN,
        }:
            try:
                watched = Watched(name, root=folder)
            except Unavailable:
                continue
            watched.read()
            watched.read(last=True)
            for key, samples in watched.samples().items():
                if samples.metric.scope == "node" and not np.isnan(samples.values).all():
                    working.add(name)
                    least = 0 if samples.metric.kind == "counter" else math.inf
                    assert 0 <= np.nanmin(samples.values) <= least, (folder.name, key)
    expected = {"lustre", "lnet", "nfs", "infiniband", "power", "temperature"}
    assert working >= expected | {"cpu", "memory", "numa", "disk", "frequency", "pressure"}


def test_the_estimate_on_a_captured_client_agrees_with_its_exact_counter():
    (source,) = _capture("lustre-2.10").glob("proc/fs/lustre/osc/*OST0000-osc-ffff*")
    folder = trees.osc_folder(0)
    captured = {
        f"{folder}/{name}": (source / name).read_bytes() for name in ("rpc_stats", "import")
    }
    exact = int((source / "stats").read_text().partition("write_bytes")[2].split()[5])

    watched = trees.watch("lustre", trees.SCRATCH | trees.osc_for_users(0), captured)
    assert watched.rows[-1]["lustre.write:/scratch"] == pytest.approx(exact, rel=1e-6)


def test_a_captured_mmpmon_answer_is_understood():
    from remorapy.collectors.gpfs import parse_answer

    (counts,) = parse_answer(_capture("commands/mmpmon-fs_io_s.txt").read_text()).values()
    assert (counts["read"], counts["writes"]) == (3592793024, 176495)


def test_the_command_runs_on_all_captures_laid_over_each_other():
    for folder in sorted(path for path in _capture("").iterdir() if path.is_dir()):
        if not folder.name.startswith(("cgroup", "pids", "amdgpu")):
            shutil.copytree(folder, "root", dirs_exist_ok=True, copy_function=shutil.copyfile)
    result = remorapy("--sysroot", "root", "sleep", 0.3)

    assert (result.returncode, result.warnings) == (0, [])
    assert not [s for s in result.node["collectors"].values() if s.startswith("failed")]
    assert result.summary["filesystems"]["public1"]["estimated"]
    assert (result.summary["fabric"]["sent_bytes"], result.summary["energy_j"]) == (0, 0)
