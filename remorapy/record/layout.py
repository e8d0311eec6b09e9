"""The names of the files in an output directory, and how they get there."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator

from remorapy.record.run import Run

SUMMARY_TEXT = "remora_summary.txt"
SUMMARY_JSON = "remora_summary.json"
SUMMARY_HTML = "remora_summary.html"
JOB_HDF5 = "remora.h5"
NODES = "nodes"
RUN = "nodes/run"  # the launcher's spool: the run, its nodes, and how it ended
CLAIM = "nodes/claim"  # held by the agent that writes the report when the launcher can't
SHOWN = "nodes/shown"  # the first summary that the job's log got


def node_file(directory: str, node: str, kind: str) -> str:
    """`kind` is spool, h5, digest, marks or ranks."""
    name = re.sub(r"[^\w.@-]", lambda match: f"%{ord(match[0]):02x}", node)
    return f"{directory}/{NODES}/{name}.{kind}"


def inbox(run_id: str, kind: str) -> str:
    """Where the job's processes leave marks, mpi or trace for their agent, in the node's memory."""
    return "/dev/shm/" + f"remora_{run_id}_{os.uname().nodename}.{kind}".replace("/", "_")


def alternatives(stem: str) -> Iterator[str]:
    """The names to try until one is free: STEM, STEM-2, STEM-3..."""
    yield stem
    yield from (f"{stem}-{count}" for count in itertools.count(2))


def work_directories(run: Run) -> list[str]:
    """Where a node may keep its spool, best first. The last serves without a shared file system."""
    tmpdir = run.settings.get("tmpdir")
    chosen = [f"{tmpdir}/remora_{run.id}"] if tmpdir else []
    return [*chosen, run.directory, f"{run.environment.get('TMPDIR', '/tmp')}/remora_{run.id}"]


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """A temporary name, renamed to `path` on success: readers never see half a file."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.part")
    try:
        yield temporary
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def publish(path: str, data: bytes) -> None:
    with replacing(path) as temporary, open(temporary, "wb") as file:
        file.write(data)


def remove_spool(path: str, is_in_scratch: bool) -> None:
    """With the folders that were made for it, if it is outside the output directory."""
    with contextlib.suppress(OSError):
        os.unlink(path)
        if is_in_scratch:
            os.rmdir(os.path.dirname(path))
            os.rmdir(os.path.dirname(os.path.dirname(path)))
