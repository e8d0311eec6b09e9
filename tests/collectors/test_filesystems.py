"""Lustre, LNet, NFS, DVS and GPFS."""

import os
import random
import re

import numpy as np
import pytest

from remorapy.collect.collector import Unavailable
from remorapy.record.run import Request
from rigs import records
from rigs.running import MIB, Output, python, remorapy
from rigs.sysroots import (
    DEBUG,
    PAGE,
    PROC,
    SCRATCH,
    Watched,
    dvs,
    llite,
    lustre_stats,
    md_stats,
    mountstats,
    nfs_mount,
    osc_folder,
    osc_for_users,
    program,
    run,
    watch,
    write,
)

GPFS = {"proc/mounts": "gpfs0 /gpfs/home gpfs rw 0 0\n"}


def test_llite_comes_first_and_gives_bytes_operations_and_kinds():
    lesser = osc_for_users(0) | md_stats(close=5)
    result = run(
        "lustre",
        SCRATCH | lesser | llite(read=(10, 5000), open=7, inode_permission=1),
        llite(
            read=(30, 5000 + 80 * MIB),
            write=(4, 9 * MIB),
            open=107,
            unlink=20,
            inode_permission=900,
        ),
    )

    figures = result.summary["filesystems"]["/scratch"]
    assert (figures["read_bytes"], figures["write_bytes"]) == (80 * MIB, 9 * MIB)
    assert (figures["read_ops"], figures["write_ops"], figures["metadata_ops"]) == (20, 4, 120)
    assert figures["metadata_by_kind"] == {"open": 100, "unlink": 20}
    assert (figures["type"], figures["estimated"], result.warnings) == ("lustre", False, [])
    # All came between the same two samples.
    assert figures["max_iops"] / figures["max_read_bytes_per_s"] == pytest.approx(
        144 / 80 / MIB, 1e-3
    )
    assert f"{figures['max_read_bytes_per_s'] / 1e6:7.0f} RD(MB/S)" in result.text
    assert " Max IO Load / scratch        :" in result.text


def test_osc_stats_are_summed_without_a_servers_own_links():
    def stage(n):
        files = {
            f"{osc_folder(t, DEBUG)}/stats": lustre_stats(write=(n, n * 1000)) for t in (0, 10)
        }
        files[f"{PROC}/osc/big-fs-OST0000-osc-MDT0000/stats"] = lustre_stats(write=(n, n * 7))
        return files | osc_for_users(0) | md_stats(intent_lock=n, revalidate_lock=9 * n)

    watched = watch("lustre", SCRATCH | stage(1), stage(6))

    totals = watched.totals()
    assert (totals["lustre.write:/scratch"], totals["lustre.metadata:/scratch"]) == (10_000, 5)
    assert watched.facts["lustre_sources"] == {"/scratch": "osc"}


def test_an_ordinary_user_gets_an_estimate_marked_as_one():
    before = osc_for_users(0, writes={MIB: 1000}) | osc_for_users(1) | md_stats(close=1)
    after = osc_for_users(0, writes={MIB: 1000, 3 * MIB: 50}) | osc_for_users(1, reads={5000: 10})
    result = run("lustre lnet", SCRATCH | before | {"sys/fs/lustre/version": "2.15.4"}, after)

    figures = result.summary["filesystems"]["/scratch"]
    assert figures["write_bytes"] == pytest.approx(150 * MIB, abs=1050)
    assert (figures["read_bytes"], figures["estimated"]) == (50_000, True)
    assert "Bytes on /scratch are estimated." in result.text
    assert result.warnings == []


@pytest.mark.parametrize("seed", range(10))
def test_the_estimate_follows_the_true_bytes(seed):
    rng = random.Random(seed)
    rpcs = {4 * MIB: rng.choice([1, 10**4, 10**6])}
    watched, true = Watched("lustre", SCRATCH | osc_for_users(0, writes=rpcs)), 0
    watched.read()
    for _ in range(15):
        size, count = rng.randint(1, 4 * MIB), rng.randint(1, 300)
        rpcs[size] = rpcs.get(size, 0) + count
        before = watched.rows[-1]["lustre.write:/scratch"]
        gain = watched.read(osc_for_users(0, writes=rpcs))["lustre.write:/scratch"] - before
        true += size * count
        assert size * count / 2 - PAGE * count <= gain <= (2 * size + PAGE) * count
    assert watched.totals()["lustre.write:/scratch"] == pytest.approx(true, rel=0.002)


def test_on_lustre_2_17_metadata_remains_and_one_line_says_so():
    result = run("lustre", SCRATCH | md_stats(create=5), md_stats(create=305))

    figures = result.summary["filesystems"]["/scratch"]
    assert (figures["read_bytes"], figures["metadata_by_kind"]) == (None, {"create": 300})
    assert "    --- RD(MB/S)     --- WR(MB/S)" in result.text
    (warning,) = result.warnings
    assert "only metadata" in warning


def test_targets_that_come_go_and_reset_add_only_what_they_gained():
    def target(number, size):
        return {f"{osc_folder(number)}/stats": size and lustre_stats(write=(1, size))}

    stages = [
        target(0, 10**12 + 5) | target(1, None),
        target(2, 10**15),  # its past is not the job's
        target(2, 10**15 + 70) | target(1, 10**11 + 300),
        target(0, 1),
        target(0, 4001),
    ]
    watched = watch("lustre", SCRATCH | target(0, 10**12) | target(1, 10**11), *stages)
    assert watched.totals()["lustre.write:/scratch"] == 5 + 70 + 300 + 4000


def test_metadata_is_still_counted_after_a_change_of_source():
    watched = watch("lustre", SCRATCH | md_stats(enqueue=1), md_stats(enqueue=11))
    for opens in (500, 503):
        watched.read(llite(open=opens))
    assert watched.totals()["lustre.metadata:/scratch"] == 13


@pytest.mark.parametrize(
    ("mounts", "exclude", "expected"),
    [
        (["big-fs /scratch", "big-fs2 /other"], [], {"/scratch"}),
        (["big-fs /lustre/big", "big-fs/tmp /tmp", "big-fs /mnt/bound/again"], [], {"/lustre/big"}),
        (["big-fs/home /home", "big-fs/work /work"], [], {"/home+/work"}),
        ([f"big-fs/{n} /p/{n}" for n in "abcd"], [], {"/p/*"}),
        (["big-fs /my\\040data"], [], {"/my data"}),
        ([], [], {"big-fs"}),
        (["big-fs /scratch"], ["/scr"], {"/scratch"}),
        *((["big-fs /scratch"], [x], set()) for x in ("/scratch/", "scratch", "big-fs", "/s*")),
    ],
)
def test_a_file_system_is_named_by_its_mount_point_and_can_be_left_out(mounts, exclude, expected):
    table = {"proc/mounts": "".join(f"1.2.3.4@tcp:/{mount} lustre rw 0 0\n" for mount in mounts)}
    try:
        keys = watch("lustre", table | llite(), exclude_mounts=exclude).rows[0]
    except Unavailable as error:
        keys = {}
        assert not error.present
    assert {key.partition(":")[2] for key in keys if key.startswith("lustre.read:")} == expected


def test_lnet_counts_wrap_at_32_bits():
    def stats(messages, drops, size):
        return {"proc/sys/lnet/stats": f"0 28 0 {messages} 5 0 {drops} {size} 9 0 0\n"}

    totals = watch("lnet", stats(2**32 - 10, 1, 2**40), stats(15, 4, 2**40 + 999)).totals()
    assert [totals[f"lnet.{name}"] for name in ("messages_sent", "drops", "sent")] == [25, 3, 999]


def test_nfs_counts_a_superblock_once_and_an_automount_from_zero():
    def home(n):
        counts = {"read": n * 1000, "READ": n, "GETATTR": 2 * n}
        return nfs_mount(**counts) + nfs_mount("server:/home/ann", "/u/ann", **counts)

    mountinfo = "30 1 0:50 / /home rw - nfs4 x rw\n31 1 0:50 / /u/ann rw - nfs4 x rw\n"
    late = nfs_mount("server:/data", "/auto/data", write=7000, age=0, WRITE=7)
    result = run(
        "nfs",
        mountstats(home(100)) | {"proc/self/mountinfo": mountinfo},
        mountstats(home(150), late),
        mountstats(home(160)),
    )

    found = result.summary["filesystems"]
    assert list(found) == ["/auto/data", "/home"]
    assert (found["/home"]["read_bytes"], found["/home"]["read_ops"]) == (60_000, 60)
    assert found["/home"]["metadata_by_kind"] == {"getattr": 120}
    assert (found["/auto/data"]["write_bytes"], found["/auto/data"]["write_ops"]) == (7000, 7)


def test_nfs_waits_for_an_automount_but_takes_no_old_mounts_past():
    first = mountstats() | {"proc/mounts": "auto.home /home autofs rw 0 0\n"}
    stages = (mountstats(nfs_mount(read=size)) for size in (10**9, 10**9 + 5))
    assert watch("nfs", first, *stages).totals()["nfs.read:/home"] == 5


def test_dvs_has_requests_but_no_bytes():
    figures = run("dvs", dvs(10, 1, 5), dvs(40, 3, 55)).summary["filesystems"]["/projects"]
    assert (figures["metadata_by_kind"], figures["read_ops"]) == ({"open": 32}, 50)
    assert figures["read_bytes"] is figures["max_write_bytes_per_s"] is None


def test_gpfs_through_mmpmon():
    def answer(n):
        line = f"_fs_io_s_ _n_ 1.1.1.1 _nn_ c1 _rc_ 0 _t_ 1 _cl_ a.b _fs_ gpfs0 _d_ 9 _br_ {n}000"
        return {"answer": f"{line} _bw_ {n} _oc_ {n} _cc_ 1 _rdc_ {n} _wc_ 1 _dir_ 1 _iu_ 1\n"}

    path = program("mmpmon", f'[[ $(cat) == fs_io_s ]] && cat "{os.getcwd()}/root/answer"')
    result = run("gpfs", GPFS | answer(5), {}, answer(25), env={"PATH": path})

    figures = result.summary["filesystems"]["/gpfs/home"]
    assert (figures["read_bytes"], figures["write_bytes"]) == (20_000, 20)
    assert figures["metadata_by_kind"] == {"open": 20}


def test_without_counters_the_jobs_own_calls_show():
    write({"proc/mounts": GPFS["proc/mounts"] + "beegfs_nodev /bee beegfs rw 0 0\n"})
    path = program("mmpmon", "echo 'mmpmon: must be root' >&2; exit 1")
    job = python("open('/dev/null', 'wb').write(bytes(64 << 20))")
    result = remorapy("--sysroot", "root", "--no-html", *job, env={"PATH": path})

    (warning,) = result.warnings
    assert "must be root" in warning
    assert result.summary["uncounted_filesystems"] == {"/gpfs/home": "gpfs", "/bee": "beegfs"}
    assert re.search(r"I/O Calls Of The Job .* 64(\.\d)? MiB written", result.text)
    assert "/bee, /gpfs/home can't be counted" in result.text


def test_a_hung_mount_stalls_neither_the_others_nor_the_end():
    write(SCRATCH | llite() | mountstats(nfs_mount(read=1)))
    write(mountstats(nfs_mount(read=501)), "later")
    (stats,) = llite()
    script = f"mkfifo f; mv f root/{stats}; sleep 2; mv later/proc/self/* root/proc/self; exit 3"
    options = ("--sysroot", "root", "--no-html", "-p", 0.1, "--collectors", "lustre nfs")
    result = remorapy(*options, "sh", "-c", script)

    assert result.returncode == 3
    assert result.node["collectors"].items() >= {("lustre", "it hung"), ("nfs", "ok")}
    assert result.summary["filesystems"]["/home"]["read_bytes"] == 500


def test_the_load_is_the_peak_of_the_sum_over_nodes_and_the_summary_stays_short():
    time_s = records.sample_times(60)
    job = records.write_run("out", ["a", "b", "c"], 60, request=Request("slurm", "7"))
    for name, burst_s in (("a", 10), ("b", 30), ("c", 30)):
        values = {"lustre.write:/scratch": np.where(time_s == burst_s, 5e9, 1e6)}
        values |= {f"nfs.metadata:/a/long/way/down/to/{n}": n for n in range(6)}
        records.write_node(job, name, time_s, values, {"cpus": 4, "node_cpus": 8})
    assert remorapy("report", "--no-html", "out").returncode == 0

    out = Output("out")
    figures = out.summary["filesystems"]["/scratch"]
    assert figures["max_write_bytes_per_s"] == pytest.approx(10.001e9)
    assert figures["shared"]
    assert out.text.count("Max IO Load") == 3
    assert "node-wide, other jobs included. 3 more in the report." in out.text
    assert max(len(line) for line in out.text.splitlines() if "Report" not in line) <= 80
