"""CPU time of all rules together, on generated jobs of 128 ranks and 4 GPUs a node.

usage: python benchmarks/findings.py [NODES...]
"""

import sys
import tempfile
import time

from records import write_job

from remorapy.findings.evaluate import evaluate, load_rules
from remorapy.job.model import assemble
from remorapy.job.summary import summarize


def measure(node_count):
    with tempfile.TemporaryDirectory() as folder:
        write_job(f"{folder}/job", node_count, 3600, with_samples=False)
        job = assemble(f"{folder}/job")
        summary = summarize(job)
    # Busy GPUs excuse idle cores, and so spare the CPU rules most of their work.
    without_gpus = summary | {"gpus": []}
    for label, figures, gpus in (("GPUs", summary, job.request.gpus), ("CPUs", without_gpus, None)):
        job.request = job.request._replace(gpus=gpus)
        began_s = time.process_time()
        found = [finding["id"] for finding in evaluate(job, figures)]
        print(f"{node_count:6} nodes, {label}: {time.process_time() - began_s:6.3f} s  {found}")


load_rules()
for count in sys.argv[1:] or (1, 1024, 4096):
    measure(int(count))
