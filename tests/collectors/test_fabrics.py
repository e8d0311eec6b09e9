"""InfiniBand and its kin, Slingshot, and the switches."""

import pytest

from remorapy.collect.collector import Unavailable
from rigs import records
from rigs.running import Output, remorapy
from rigs.sysroots import Watched, cxi, port, program, run, watch

STUCK = 2**32 - 1


def _data(words, **more):
    return port(port_xmit_data=words, port_rcv_data=2 * words, **more)


def test_bytes_packets_errors_and_congestion_with_ip_over_infiniband_counted_once():
    def stage(n):
        line = f"{n * 999} 1 0 0 0 0 0 0 {n * 999} 1 0 0 0 0 0 0\n"
        counters = {
            "port_xmit_packets": n,
            "symbol_error": n,
            "link_downed": 1,
            "port_xmit_wait": 7 * n,
        }
        return _data(2**32 - 10**6 + n * 10**6 + 5, **counters) | {"proc/net/dev": f"ib0: {line}"}

    result = run("ib eth", stage(0) | {"sys/class/net/ib0/type": "32"}, stage(3), stage(10))

    fabric = result.summary["fabric"]
    assert (fabric["sent_bytes"], fabric["received_bytes"]) == (4 * 10**7, 8 * 10**7)
    assert (fabric["packets_sent"], fabric["errors"], fabric["congestion"]) == (10, 10, 70)
    assert (fabric["link_bytes_per_s"], fabric["saturated"]) == (12.5e9, False)
    assert fabric["error_nodes"] == list(result.summary["nodes"])
    peak = result.job.nodes[0].peak("infiniband.received")
    assert fabric["peak_link_share"] == pytest.approx(peak / 12.5e9)
    assert "ethernet.sent" not in result.job.metrics
    assert "38.1 MiB sent, 76.3 MiB received" in result.text


@pytest.mark.parametrize(
    ("fields", "counter", "kind", "unit_bytes", "link"),
    [
        ({"rate": "40 Gb/sec (4X QDR)"}, "port_xmit_data", "InfiniBand", 4, 4e9),
        ({"rate": "25 Gb/sec (1X EDR)"}, "port_xmit_data", "InfiniBand", 4, 25e9 / 8),
        ({"rate": "?", "group": "counters_ext"}, "port_xmit_data_64", "InfiniBand", 4, None),
        ({"layer": "Ethernet", "rate": "40 Gb/sec (4X QDR)"}, "port_xmit_data", "RoCE", 4, 5e9),
        ({"layer": "Ethernet", "group": "hw_counters"}, "tx_bytes", "RoCE", 1, 12.5e9),
        ({"device": "hfi1_0"}, "port_xmit_data", "Omni-Path", 8, 12.5e9),
        (
            {"device": "rdmap16s27", "layer": "Unknown", "group": "hw_counters"},
            "tx_bytes",
            "EFA",
            1,
            12.5e9,
        ),
    ],
)
def test_each_fabric_has_its_unit_and_rate(fields, counter, kind, unit_bytes, link):
    watched = watch("infiniband", port(**fields, **{counter: 50}), port(**fields, **{counter: 150}))
    assert list(watched.totals().values()) == [100 * unit_bytes]
    assert list(watched.facts["infiniband_ports"].values()) == [[kind, link]]


def test_a_counter_that_sticks_gives_a_lower_bound():
    stages = [port(port_xmit_data=n, port_rcv_data=9) for n in (STUCK - 600, STUCK - 100, STUCK)]
    result = run("infiniband", stages[0], stages[1], {}, stages[2])
    assert result.summary["fabric"]["saturated"]
    assert "over 1.95 KiB sent" in result.text
    assert "saturated" in result.text


def test_counters_stuck_before_the_job_are_not_taken_for_silence():
    result = run("infiniband", port(port_xmit_data=STUCK, port_rcv_data=STUCK, symbol_error=65535))
    fabric = result.summary["fabric"]
    assert (fabric["sent_bytes"], fabric["errors"], fabric["saturated"]) == (None, None, True)
    assert "counters saturated" in result.text
    assert "0 B sent" not in result.text


def test_a_port_that_comes_up_late_is_found():
    late = [_data(10**12 + n, device="mlx5_1") for n in range(25)]
    totals = watch("infiniband", _data(1), *late).totals()
    assert 4 * 10 <= totals["infiniband.sent:mlx5_1/1"] <= 4 * 24


@pytest.mark.parametrize(("layer", "present"), [("InfiniBand", True), ("Ethernet", False)])
def test_a_port_without_counters_is_worth_a_line_unless_it_is_plain_ethernet(layer, present):
    with pytest.raises(Unavailable) as raised:
        Watched("infiniband", port(layer=layer, port_xmit_data="N/A (no PMA)"))
    assert raised.value.present == present


def test_slingshot_adds_up_its_adapters_and_traffic_classes():
    def stage(n):
        counters = {"hni_sts_tx_ok_octets": 1000 * n, "hni_sts_rx_ok_octets": 10 * n}
        counters |= {
            "hni_pkts_sent_by_tc_0": n,
            "hni_pkts_sent_by_tc_1": n,
            "hni_tx_paused_0": 3 * n,
        }
        return cxi(0, **counters, hni_pcs_uncorrected_cw=n) | cxi(1, **counters)

    fabric = run("network", stage(5), stage(9)).summary["fabric"]
    assert (fabric["sent_bytes"], fabric["received_bytes"], fabric["packets_sent"]) == (
        8000,
        80,
        16,
    )
    assert (fabric["errors"], fabric["congestion"]) == (4, 24)
    assert (fabric["types"], fabric["link_bytes_per_s"]) == (["Slingshot"], 25e9)


@pytest.mark.parametrize(
    ("address", "pattern", "expected"),
    [("top.leaf2.c7", "switch.switch.node", ["top", "leaf2"]), ("c7", "node", None)],
)
def test_the_switch_from_slurm(monkeypatch, address, pattern, expected):
    monkeypatch.setenv("SLURM_TOPOLOGY_ADDR", address)
    monkeypatch.setenv("SLURM_TOPOLOGY_ADDR_PATTERN", pattern)
    try:
        switches = watch("topology", {}, nodes=2).facts["switches"]
    except Unavailable:
        switches = None
    assert switches == expected


def test_the_switch_from_ibtracert(monkeypatch):
    script = """[[ $* == '-C mlx5_0 -P 1 31 1' ]] && cat <<'E'
From ca {0x01} portnum 1 lid 31-31 "c1 mlx5_0"
[1] -> switch port {0x00a1}[9] lid 5-5 "leaf one"
[30] -> switch port {0x00b2}[2] lid 1-1 "spine"
E"""
    monkeypatch.setenv("PATH", program("ibtracert", script))
    watched = Watched("topology", port(group=".", lid="0x1f", sm_lid="0x1"), nodes=2)
    watched.collector._tracer.join()
    watched.read(last=True)
    assert watched.facts["switches"] == ["leaf one (a1)"]


def test_the_summary_shows_which_nodes_share_a_switch():
    names = ["c1", "c2", "c3"]
    job = records.write_run("out", names, 10)
    for name, leaf in zip(names, ("leaf1", "leaf1", "leaf2"), strict=True):
        facts = {"switches": ["top", leaf]}
        records.write_node(job, name, records.sample_times(10), {"cpu.job": 1}, facts)
    assert ": leaf1: c[1-2]; leaf2: c3\n" in remorapy("report", "--no-html", "out").stdout
    assert Output("out").summary["switches"] == {"leaf1": ["c1", "c2"], "leaf2": ["c3"]}
