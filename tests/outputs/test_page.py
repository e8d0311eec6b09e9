"""The HTML report, in a real browser."""

import numpy as np
import pytest

from remorapy.record.metric import Metric
from remorapy.record.run import Request
from remorapy.report.html import document
from remorapy.report.templating import environment
from rigs.busy_records import GIB, write_busy_job
from rigs.records import sample_times, write_node, write_run
from rigs.running import MIB, python, remorapy

pytest_plugins = ["rigs.browser"]

MARKUP = """</script><a href="x">%{y}&amp;<b>"""


def drag(page, name, start, end):
    box = page.figure(name).locator(".nsewdrag").bounding_box()
    x, y = (box["x"] + share * box["width"] for share in (start, end)), box["y"] + 40
    page.tab.mouse.move(next(x), y)
    page.tab.mouse.down()
    page.tab.mouse.move(next(x), y, steps=4)
    page.tab.mouse.up()
    page.tab.locator("#unzoom").wait_for()


def four_nodes():
    """An hour in which c3 idles, and c2's memory has one spike. c5 left no record."""
    request = Request("slurm", "77", 7200, 0, whole_nodes=True)
    run = write_run("job", ["c1", "c2", "c3", "c4", "c5"], 3600, request=request)
    time_s = sample_times(3600, 1)
    for index, name in enumerate(["c1", "c2", "c3", "c4"]):
        busy = 0.0 if name == "c3" else 1.0
        memory = np.full(len(time_s), (index + 10) * GIB)
        memory[1234] = 40 * GIB if name == "c2" else memory[0]
        values = {"cpu.job": 4 * busy, "memory.physical": memory, "memory.swap": 0}
        values |= {f"cpu.core:{core}": busy for core in range(4)}
        write_node(run, name, time_s, values, {"cores": 4, "cpus": 4})
    assert remorapy("report", "job").returncode == 0
    return "job"


def test_a_real_run_shows_its_memory_phases_and_alerts_and_keeps_names_as_text(show):
    code = f"""
        import remorapy, time
        open("/proc/self/comm", "w").write("<img src=x>")
        with remorapy.phase({MARKUP!r}):
            held = b"x" * (200 << 20)
            time.sleep(2)
    """
    result = remorapy("-p", 0.2, "--alert", "memory.physical>100M", *python(code), b"\xff")
    page = show(result.directory)

    assert MARKUP in page.text(".verdict pre")
    assert page.rows("phases")[0]["Phase"] == MARKUP
    assert page.rows("processes")[0]["Program"] == "<img src=x>"
    assert page.rows("alerts")[0]["Rule"] == "memory.physical>100M"
    peak_mib = result.job.nodes[0].peak("memory.physical") / MIB
    assert peak_mib > 200
    assert max(map(max, page.lines("memory.physical").values())) == pytest.approx(peak_mib, 1e-3)
    for name in ("cpu.job", "cpu.core"):
        labels = page.figure(name).locator(".annotation-text").all_text_contents()
        assert sorted(labels) == [MARKUP, "▼"]
    assert page.tab.locator("img, a[href=x], svg a").count() == 0
    assert page.plot("cpu.core")["data"][0]["type"] == "heatmap"
    assert page.tab.locator("#node").count() == 0


def test_many_nodes_have_bands_outliers_a_selector_and_sortable_tables(show):
    page = show(four_nodes())

    order = page.tab.locator("main > section").evaluate_all("all => all.map(s => s.id)")
    assert order == ["findings", "usage", "charts-job", "charts-node", "nodes", "record"]
    assert "Missing: c5" in page.text(".verdict")
    assert "50%" in page.text(".tile")
    assert page.tab.locator("[id='chart-memory.swap']").count() == 0
    page.tab.locator(".finding", has_text="idle-node").locator("a").click()
    assert page.tab.locator("figure:target").count() == 1

    cpu = page.lines("cpu.job")
    assert (min(cpu["min to max"]), max(cpu["min to max"])) == (0, 4)
    assert cpu["mean of nodes"] == pytest.approx([3] * len(cpu["mean of nodes"]))
    assert set(cpu["outlier c3 (mean 0 cores)"]) == {0}
    assert max(page.lines("memory.physical")["min to max"]) == pytest.approx(40)
    assert "peak 40 GiB on c2" in page.figure("memory.physical").inner_text()
    assert [row[5] for row in page.plot("nodes")["data"][0]["z"]] == pytest.approx([4, 4, 0, 4])
    assert len(page.plot("cpu.core")["data"][0]["z"]) == 16
    assert "node-wide" in page.figure("cpu.core").inner_text()

    page.tab.select_option("#node", label="c4")
    assert set(page.lines("memory.physical")["c4"]) == {13}
    assert len(page.plot("cpu.core")["data"][0]["z"]) == 4
    page.figure("nodes").locator(".nsewdrag").click(position={"x": 300, "y": 5})
    assert set(page.lines("memory.physical")["c1"]) == {10}

    for expected in (["c2", "c4", "c3", "c1", "c5"], ["c1", "c3", "c4", "c2", "c5"]):
        page.tab.click("#nodes th >> text=Peak memory")
        assert [row["Node"] for row in page.rows("nodes")] == expected


def test_charts_zoom_together_follow_the_theme_and_can_be_saved(show):
    page = show(four_nodes(), color_scheme="dark")

    drag(page, "cpu.job", 0.25, 0.5)
    for name in ("cpu.job", "memory.physical", "cpu.core", "nodes"):
        assert page.plot(name)["layout"]["xaxis"]["range"] == pytest.approx([15, 30], abs=0.5)
    page.tab.click("#unzoom")
    assert page.plot("cpu.core")["layout"]["xaxis"]["range"] == [0, 60]

    assert page.plot("cpu.job")["layout"]["paper_bgcolor"] != "#ffffff"
    page.tab.click("#theme")
    assert page.plot("cpu.job")["layout"]["paper_bgcolor"] == "#ffffff"

    with page.tab.expect_download() as download:
        page.figure("cpu.job").locator(".save").click()
    image = download.value.path().read_bytes()
    assert download.value.suggested_filename == "cpu.job.png"
    assert image.startswith(b"\x89PNG") and len(image) > 10_000


@pytest.mark.parametrize(("count", "most_bytes"), [(1, 3e6), (1024, 10e6)])
def test_a_page_full_of_noise_stays_small_and_shows_the_odd_node(show, tmp_path, count, most_bytes):
    write_busy_job(tmp_path / "job", count, idle=700)
    assert remorapy("report", "job").returncode == 0
    assert (tmp_path / "job/remora_summary.html").stat().st_size < most_bytes
    page = show("job")

    assert page.rows("gpus")[0]["Model"] == "NVIDIA H100"
    assert page.rows("processes")[0]["Program"] == "app"
    assert page.rows("filesystems")[0]["Peak write"].endswith("B/s")
    assert page.rows("network")[0]["Sent"].endswith("B")
    assert "leaf0" in page.text("#network")
    if count == 1:
        assert {"GPU 0", "GPU 3", "mean of 4"} <= page.lines("gpu.util").keys()
        assert len(page.plot("cpu.core")["data"][0]["z"]) == 128
        return
    assert "c701 (mean 0 cores)" in page.figure("cpu.job").inner_text()
    for name in ("nodes", "cpu.core"):
        heat = page.plot(name)["data"][0]
        idle = [
            names[0] for names, row in zip(heat["text"], heat["z"], strict=True) if not any(row)
        ]
        assert idle == ["c701"]
    page.figure("cpu.job").locator(".key button").first.click()
    assert set(page.lines("cpu.job")["c701"]) == {0}
    assert "2,048 of 131,072" in page.text("#processes")
    page.tab.click("#nodes .more")
    assert len(page.rows("nodes")) == 212


def test_a_metric_that_is_known_only_from_the_record_gets_a_chart(show, monkeypatch):
    wind = Metric("wind.speed", "m/s", "gauge", "node", "Wind", "Up is in.")
    monkeypatch.setattr("rigs.records.declared", lambda: {wind.name: ("wind", wind)})
    write_node(write_run("job", ["c1"], 30), "c1", sample_times(30), {wind.name: -7.5})
    remorapy("report", "job")
    page = show("job")

    assert set(page.lines("wind.speed")["mean"]) == {-7.5}
    assert "mean -7.5 m/s" in page.figure("wind.speed").inner_text()
    assert "Up is in." in page.figure("wind.speed").inner_text()


def test_the_macros_for_other_sections_draw(show, tmp_path):
    source = """{% extends "page/base.html.j2" %}{% block main %}
        {% import "page/macros.html.j2" as page %}
        {% call page.section("own", "Own") %}
        {{ page.table([{"n": name, "s": 0.25}], [("n", "N", "code"), ("s", "S", "s"), ("x", "X", "B")]) }}
        {{ page.bars("Bars", [name, name], [2048, 1024], "B", "About.") }}
        {{ page.heat_map("Heat", [0, 1], [0, 1], [[none, 3], [2, 1]], "count", "About.", "From", "To") }}
        {{ page.lines("Lines", [{"name": name, "x": [1, 2], "y": [8, 4]}], "s", "About.", "N", log=true) }}
        {% endcall %}{% endblock %}"""  # noqa: E501
    template = environment().overlay(autoescape=True).from_string(source)
    (tmp_path / "own.html").write_text(document.render(template, name=MARKUP))
    page = show("own.html")

    assert page.rows("own") == [{"N": MARKUP, "S": "250 ms"}]
    assert page.figure("Bars").locator(".ytick").all_text_contents() == [MARKUP, MARKUP]
    assert page.figure("Bars").locator(".bartext").all_text_contents() == ["2 KiB", "1 KiB"]
    assert page.plot("Heat")["data"][0]["z"] == [[None, 3], [2, 1]]
    assert list(page.lines("Lines").values()) == [[8, 4]]


def test_a_failure_and_a_job_without_any_record_get_a_page(show):
    failed = remorapy("-p", 1000, "sh", "-c", "exit 3")
    page = show(failed.directory)
    assert page.text("h1").endswith("exit 3")
    assert "Too few samples" in page.text("main")
    assert (failed.directory / "remora_summary.html").stat().st_size < 100_000

    write_run("empty", ["c1", "c2"], 10, ending=None)
    remorapy("report", "empty")
    page = show("empty")
    assert "incomplete record" in page.text("h1")
    assert [row["Note"] for row in page.rows("nodes")] == ["missing record"] * 2


def test_the_page_is_the_same_with_a_cold_a_warm_a_torn_or_no_cache(tmp_path):
    def built(cache):
        assert remorapy("report", "job", env={"XDG_CACHE_HOME": str(cache)}).returncode == 0
        return (tmp_path / "job/remora_summary.html").read_bytes()

    write_node(write_run("job", ["c1"], 30), "c1", sample_times(30), {"cpu.job": 1})
    cold = built(tmp_path / "cache")
    assert len(cold) > 1e6
    assert built(tmp_path / "cache") == cold
    (cached,) = tmp_path.glob("cache/remorapy/plotly-*")
    cached.write_bytes(cached.read_bytes()[:1000])
    assert built(tmp_path / "cache") == cold
    assert built("/dev/null") == cold
