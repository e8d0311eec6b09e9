"""Times the HTML page on generated records: making it, and using it in headless Chromium.

usage: python benchmarks/page.py [NODES...]      (default: 1 32 1024)
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time

import records
from playwright.sync_api import sync_playwright

sys.path.append(os.path.join(os.path.dirname(__file__), "..", "tests"))
from rigs.browser import FLAGS, Page

RENDER = """
import sys, time
from remorapy.job.model import assemble
from remorapy.report import build, text
job = assemble(sys.argv[1])
summary = build.conclude(job)
text.render(job, summary, True)
began_s, began_cpu_s = time.perf_counter(), time.process_time()
from remorapy.report.html import page
data = page.render(job, summary).encode()
print(f"{time.perf_counter() - began_s:.3f} s ({time.process_time() - began_cpu_s:.3f} s CPU)")
open(sys.argv[1] + "/page.html", "wb").write(data)
"""


def render(directory):
    for cache in ("cold", "warm"):
        env = os.environ | {"XDG_CACHE_HOME": f"{directory}/cache", "OPENBLAS_NUM_THREADS": "1"}
        print(f"  made with a {cache} cache in ", end="", flush=True)
        subprocess.run([sys.executable, "-I", "-c", RENDER, directory], env=env, check=True)
    print(f"  {os.path.getsize(f'{directory}/page.html') / 1e6:.2f} MB")


def use(chromium, directory, nodes):
    page = Page(chromium.new_page(viewport={"width": 1280, "height": 900}))
    began_s = time.perf_counter()
    page.tab.goto(f"file://{directory}/page.html")
    page.figure("cpu.job")
    print(f"  the charts in view are drawn after {time.perf_counter() - began_s:.2f} s")
    if nodes > 1:
        began_s = time.perf_counter()
        page.tab.select_option("#node", index=2)
        page.settle()
        print(f"  and show another node after {time.perf_counter() - began_s:.2f} s")
    page.tab.close()


def main():
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for nodes, elapsed_s in [(1, 60), *((int(n), 4000) for n in sys.argv[1:] or (1, 32, 1024))]:
            print(f"{nodes} nodes, {elapsed_s} s", flush=True)
            directory = f"{folder}/{nodes}-{elapsed_s}"
            records.write_job(directory, nodes, elapsed_s, with_samples=False)
            render(directory)
            use(chromium, directory, nodes)


if __name__ == "__main__":
    main()
