"""The time added to a job on the test cluster. Run as root."""

import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from rigs.cluster import Cluster

NODES = 8
SCRIPT = """
    for n in 1 2 3 4 5; do
        date +%s.%N
        remorapy bash -c 'date +%s.%N; srun sleep 2; date +%s.%N' 2>/dev/null
        date +%s.%N
    done
"""

cluster = Cluster(NODES)
try:
    for launch in ("auto", "off"):
        cluster.fresh_directory()
        result = cluster.job(f"export REMORA_MPI_LAUNCH={launch}{SCRIPT}", f"-N{NODES}", "--mem=1G")
        runs = list(zip(*[map(float, result.stdout.split())] * 4, strict=True))
        before_s = statistics.median(b - a for a, b, _, _ in runs)
        after_s = statistics.median(d - c for _, _, c, d in runs)
        how = result.summary["aggregation"]
        print(f"{NODES} nodes, by {how}: {before_s:.2f} s before, {after_s:.2f} s after")
finally:
    cluster.close()
