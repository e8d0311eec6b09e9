"""One trial: a kind of fault, and a seed that chooses its details."""

import os
import random
import tempfile
from collections.abc import Callable
from typing import NamedTuple

from faults import on_slurm, one_node
from faults.isolation import isolated

KINDS = {kind.__name__: kind for kind in (*one_node.KINDS, *on_slurm.KINDS)}
WEIGHTS = {kind.__name__: weight for kind, weight in (one_node.KINDS | on_slurm.KINDS).items()}
_TIMEOUT_S = 1800


class Trial(NamedTuple):
    random: random.Random
    flags: list[str]  # for remorapy
    quick: bool  # the large loads are scaled down
    cluster: Callable  # gives the test cluster


def run(name, seed, cluster, flags=(), quick=False):
    """What `remorapy report` could tell afterwards. Raises if anything did not hold."""
    kind = KINDS[name]
    trial = Trial(random.Random(f"{name} {seed}"), list(flags), quick, cluster)
    if kind in on_slurm.KINDS:
        return kind(trial)
    with tempfile.TemporaryDirectory(prefix="remorapy-trial-") as folder:

        def work():
            os.chdir(folder)
            os.mkdir("disk")
            os.environ["TMPDIR"] = folder
            return kind(trial)

        return isolated(work, _TIMEOUT_S)
