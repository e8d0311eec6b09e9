"""Opens pages in headless Chromium. A test that uses `show` fails on any error or request.

A test module gets the fixtures with `pytest_plugins = ["rigs.browser"]`.
"""

import shutil
from pathlib import Path

import pytest

from rigs.running import need

FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)


class Page:
    def __init__(self, tab):
        self.tab = tab

    def settle(self):
        """Until the charts in view are drawn as they should be now."""
        self.tab.evaluate("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")
        self.tab.wait_for_selector("html[data-theme]:not([data-busy])", state="attached")

    def figure(self, name):
        """Scrolls to the chart of a metric, or to the one with this title."""
        figure = self.tab.locator(f"figure[id='chart-{name}'], figure:has(h4:text-is('{name}'))")
        figure.evaluate("figure => figure.scrollIntoView({block: 'center'})")
        figure.locator(".main-svg").first.wait_for()
        self.settle()
        return figure

    def plot(self, name):
        """Its traces and layout, as plotly.js has them."""
        plot = self.figure(name).locator(".plot")
        return plot.evaluate("p => JSON.parse(JSON.stringify({data: p.data, layout: p.layout}))")

    def lines(self, name):
        """Each trace's known values, in the unit of the axis. A band is its outline."""
        traces = reversed(self.plot(name)["data"])
        return {trace["name"]: [y for y in trace["y"] if y is not None] for trace in traces}

    def rows(self, section):
        """A table as dicts, by heading."""
        table = self.tab.locator(f"#{section} table").first
        texts = table.evaluate("t => [...t.rows].map(r => [...r.cells].map(c => c.textContent))")
        return [dict(zip(texts[0], row, strict=True)) for row in texts[1:]]

    def text(self, selector):
        return self.tab.locator(selector).first.inner_text()


@pytest.fixture(scope="module")
def chromium():
    need("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def show(chromium):
    faults, tabs = [], []

    def open_page(path, **options):
        path = Path(path).resolve()
        url = (path / "remora_summary.html" if path.is_dir() else path).as_uri()
        tab = chromium.new_page(viewport={"width": 1280, "height": 700}, **options)
        tabs.append(tab)
        tab.set_default_timeout(90_000)
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(error.stack))
        own = (url, "data:", "blob:")
        tab.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
        tab.goto(url)
        page = Page(tab)
        page.settle()
        return page

    yield open_page
    for tab in tabs:
        tab.close()
    assert faults == []
