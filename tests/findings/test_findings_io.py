"""The rules about storage and the network, both ways, on generated records."""

from rigs.verdicts import MIB, SLURM, judge, node, process, ranks, until

SHARED = {"node_cpus": 64}


def test_a_metadata_storm():
    storm = {"lustre.metadata:/scratch": 5000, "lustre.metadata_kinds:open /scratch": 4000}
    verdict = judge(node(ranks([0.3] * 8), storm))
    assert verdict.ids == ["metadata-storm"]
    assert "5000 metadata requests/s to /scratch (80% open)" in verdict.text
    assert verdict["metadata-storm"]["metric"] == "lustre.metadata"
    assert judge(node(values=storm, **SHARED)).ids == []
    assert judge(node(values={"lustre.metadata:/scratch": until(10, 20000, 5)})).ids == []


def test_our_own_writes_raise_nothing_however_low_the_thresholds():
    ours = {"nfs.metadata:/home": 0.2, "nfs.writes:/home": 0.1, "nfs.write:/home": 100}
    ours |= {"cpu.iowait": 1, "disk.write:sda": 100, "io.write": 0}
    strict = {"metadata_ops_per_s": 0, "small_io_per_s": 0, "io_wait_share": 0}
    assert judge(node(values=ours), settings={"thresholds": strict}).ids == []


def test_small_requests_of_the_job():
    def writing(calls, each, stored=1):
        values = {"io.write_calls": calls, "io.syscall_write": calls * each}
        return judge(node(values=values | {"io.write": calls * each * stored}, **SHARED))

    assert "20000 writes/s, of 80 B" in writing(20000, 80)["small-io"]["message"]
    assert writing(3000, 16384).ids == []
    assert writing(20000, 0).ids == []  # polling
    assert writing(100, 80).ids == []  # a log
    assert writing(20000, 80, stored=0).ids == []  # a pipe
    assert writing(20000, 8, stored=until(990, 0, 100)).ids == []  # a pipe, and then a checkpoint


def test_small_requests_to_a_file_system():
    small = {"lustre.reads:/scratch": 9000, "lustre.read:/scratch": 9000 * 512}
    assert "9000 reads/s on /scratch, of 512 B" in judge(node(values=small)).text
    assert judge(node(values=small, **SHARED)).ids == []
    assert judge(node(values=small | {"lustre.read:/scratch": 9000 * MIB})).ids == []
    assert judge(node(values=small | {"lustre.read:/scratch": None})).ids == []


def test_waiting_for_storage():
    slow = ranks([0.25] * 8)
    waiting = {"cpu.iowait": 6, "io.read": 200 * MIB, "io.write": 0, "disk.read:sda": 200 * MIB}
    verdict = judge(node(slow, waiting))
    assert verdict.ids == ["io-wait"]
    assert "75% of its time" in verdict.text
    assert judge(node(slow, waiting, **SHARED)).ids == ["low-cpu-efficiency"]
    assert judge(node(slow, waiting | {"io.read": MIB})).ids == ["low-cpu-efficiency"]
    assert judge(node(values=waiting | {"cpu.iowait": 0.5})).ids == []


def test_a_single_writer():
    def writing(*rates):
        rows = [process(rank, write_bytes=1000 * rate) for rank, rate in enumerate(rates)]
        return judge(node(rows, {"io.write": sum(rates), "io.read": 0}))

    verdict = writing(0, 0, 200 * MIB, *[1000] * 5)
    assert verdict.ids == ["single-writer"]
    assert "rank 2 alone wrote 195 GiB" in verdict.text
    assert writing(*[100 * MIB] * 8).ids == []
    assert writing(MIB, *[0] * 7).ids == []  # as most programs do


def pair(values, **facts):
    return judge(*(node(ranks([1] * 8, first), values, **facts) for first in (0, 8)), request=SLURM)


def traffic(ethernet, fabric):
    values = {f"ethernet.{way}:eno1": ethernet for way in ("sent", "received")}
    return values | {f"infiniband.{way}:mlx5_0:1": fabric for way in ("sent", "received")}


def test_ethernet_in_place_of_the_fabric():
    assert pair(traffic(100 * MIB, 1000)).ids == ["ethernet-not-fabric"]
    assert pair(traffic(100 * MIB, 900 * MIB)).ids == []
    stuck = {"infiniband_ports": {"1": ["InfiniBand", 25e9]}, "infiniband_saturated": ["sent"]}
    assert pair(traffic(100 * MIB, 1000), **stuck).ids == []
    assert pair(traffic(100 * MIB, None)).ids == []
    assert pair(traffic(100 * MIB, 1000), **SHARED).ids == []
    assert pair(traffic(100 * MIB, 1000) | {"ethernet.sent:eno1": MIB}).ids == []  # a download
    files = {"nfs.read:/home": 98 * MIB, "nfs.write:/home": 98 * MIB}
    assert pair(traffic(100 * MIB, 1000) | files).ids == []


def test_fabric_errors():
    def erring(per_s, **facts):
        ports = {"infiniband_ports": {"mlx5_0:1": ["InfiniBand", 25e9]}}
        values = traffic(None, MIB) | {"infiniband.errors:mlx5_0:1": per_s}
        return judge(node(), node(ranks([1] * 8, 8), values, **ports, **facts))

    assert "500 errors on c102" in erring(0.5)["fabric-errors"]["message"]
    assert erring(0.001).ids == []
    assert erring(0.5, **SHARED).ids == []
