"""Takes an output directory that no other run has, and starts the record in it."""

import os
import re
import threading
import time

from remorapy.messages import Problem
from remorapy.record import layout, manifest, spool
from remorapy.record.run import Run

_TIMEOUT_S = 5.0
_SIBLING_S = 1.0
_BEGUN_SIBLING_S = 3.0  # thousands of ranks are asking the same file system


def _wanted(run: Run) -> str:
    job_id = run.request.job_id and re.sub(r"[^\w.+-]+", "_", run.request.job_id).strip("_")
    name = f"remora_{job_id or time.strftime('%Y%m%d-%H%M%S')}"
    if not (chosen := run.settings["output"]):
        return os.path.abspath(name)
    # `-o .` or `-o $SCRATCH`: a name with a suffix would lie outside the user's own folders.
    is_top = os.path.isdir(chosen) and (
        not os.access(os.path.dirname(chosen), os.W_OK)
        or f"{os.getcwd()}/".startswith(os.path.realpath(chosen).rstrip("/") + "/")
    )
    return os.path.join(chosen, name) if is_top else str(chosen)


def _is_shared(directory: str, run: Run) -> bool:
    """Whether another rank of this step made it. That rank may still be writing."""
    began_s = time.monotonic()
    while True:
        try:
            return manifest.read(directory).run.id == run.id
        except (Problem, OSError):
            is_begun = os.path.isdir(f"{directory}/{layout.NODES}")
            patience_s = _BEGUN_SIBLING_S if is_begun else _SIBLING_S
            if time.monotonic() > began_s + patience_s or not os.path.isdir(directory):
                return False
            time.sleep(0.01)


def _take(run: Run, nodes: list[str]) -> tuple[Run, spool.Writer]:
    wanted = _wanted(run)
    os.makedirs(os.path.dirname(wanted), exist_ok=True)
    writer = spool.Writer()
    for name in layout.alternatives(wanted):
        taken = run._replace(directory=name)
        try:
            os.mkdir(taken.directory)
            break
        except FileExistsError:
            if run.launch == "ranks" and _is_shared(taken.directory, run):
                return taken, writer
    os.mkdir(f"{taken.directory}/{layout.NODES}")
    writer.create(f"{taken.directory}/{layout.RUN}")
    writer.add("nodes", nodes)
    writer.add("run", taken.to_dict())
    writer.flush()
    return taken, writer


def take(run: Run, nodes: list[str]) -> tuple[Run, spool.Writer]:
    """The run with its final directory, and the launcher's spool."""
    outcome: list[tuple[Run, spool.Writer] | OSError] = []

    def attempt() -> None:
        try:
            outcome.append(_take(run, nodes))
        except OSError as error:
            outcome.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_TIMEOUT_S)
    place = run.settings["output"] or os.getcwd()
    if not outcome:
        raise Problem(f"can't write to {place}: the file system doesn't answer")
    if isinstance(outcome[0], OSError):
        raise Problem(f"can't write to {place}: {outcome[0].strerror}")
    return outcome[0]
