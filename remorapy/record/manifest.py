"""The launcher's part of the record, and how to find an output directory."""

import os
import re
from typing import NamedTuple

from remorapy.messages import Problem
from remorapy.record import layout, spool
from remorapy.record.run import Ending, Run


class Manifest(NamedTuple):
    run: Run
    nodes: list[str]
    ending: Ending | None


def read(directory: str) -> Manifest:
    path = f"{directory}/{layout.RUN}"
    if not os.path.isdir(directory):
        raise Problem(f"{directory} is not a directory")
    if not os.path.exists(path):
        raise Problem(f"{directory} is not remorapy's output: it has no {layout.RUN}")
    reader = spool.Reader(path)
    entries = {entry[0]: entry[1] for entry in reader.entries()}
    if "run" not in entries:
        raise Problem(f"{path}: {reader.damage or 'the run was cut off before it was recorded'}")
    ending = Ending(**entries["ending"]) if "ending" in entries else None
    return Manifest(Run.from_dict(entries["run"]), entries["nodes"], ending)


def find(wanted: str | None) -> str:
    """The directory that the user means: a path, a job id, or with None the newest one here."""
    if wanted and (os.path.exists(f"{wanted}/{layout.RUN}") or os.sep in wanted):
        return os.path.abspath(wanted)
    found = [name for name in os.listdir() if os.path.exists(f"{name}/{layout.RUN}")]
    found.sort(key=lambda name: os.stat(f"{name}/{layout.RUN}").st_mtime, reverse=True)
    for name in found:
        if not wanted or _belongs_to(name, wanted):
            return os.path.abspath(name)
    if wanted and os.path.exists(wanted):
        return os.path.abspath(wanted)
    what = f"no directory {wanted}, and no output of such a job" if wanted else "no remorapy output"
    raise Problem(f"{what} in {os.getcwd()}")


def _belongs_to(directory: str, job_id: str) -> bool:
    if re.fullmatch(rf"remora_{re.escape(job_id)}([.-].*)?", directory):
        return True
    try:
        run = read(directory).run
    except (Problem, OSError):
        return False
    array_id = "_".join(run.environment.get(f"SLURM_ARRAY_{k}_ID", "") for k in ("JOB", "TASK"))
    return job_id in (run.request.job_id, array_id)
