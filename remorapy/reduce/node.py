"""Reduces one node: spool in, HDF5 file and digest out. Agents, MPI ranks and `report` all do."""

import contextlib
import os
from collections.abc import Container

from remorapy.messages import Problem
from remorapy.record import hdf5, layout, spool
from remorapy.record.node import NodeRecord, SpoolFollower
from remorapy.record.run import Run
from remorapy.reduce import digest
from remorapy.reduce.condense import condense
from remorapy.reduce.packing import checked_body

_EARLY = ".early"


def _places(run: Run, directory: str) -> list[str]:
    """The directory may have been moved since the run."""
    local = [path for path in layout.work_directories(run) if path != run.directory]
    return [directory, *(p for p in local if os.path.isdir(p) and os.stat(p).st_uid == os.getuid())]


def _find(run: Run, name: str, directory: str, kind: str) -> str | None:
    paths = (layout.node_file(place, name, kind) for place in _places(run, directory))
    return next(filter(os.path.exists, paths), None)


def read_node(
    run: Run, name: str, directory: str, metrics: Container[str] | None = None
) -> NodeRecord | None:
    """From the spool while there is one, else from the HDF5 file. None if neither is here.

    It has at least these `metrics`, or all.
    """
    with contextlib.suppress(FileNotFoundError):  # somebody else just reduced it
        if path := _find(run, name, directory, "spool"):
            follower = SpoolFollower(spool.Reader(path))
            if record := follower.record():
                return record
            if follower.damage:
                raise Problem(f"{path}: {follower.damage}")
    path = _find(run, name, directory, "h5")
    return hdf5.read(path, metrics) if path else None


def _published(name: str, directory: str) -> bytes | None:
    path = layout.node_file(directory, name, "digest")
    with contextlib.suppress(OSError, Problem), open(path, "rb") as file:
        checked_body(data := file.read())
        return data
    return None  # it can be made again


def final_digest(name: str, directory: str) -> bytes | None:
    """The one in `directory`, if the node's agent had ended."""
    data = _published(name, directory)
    return data if data and digest.Digest(data).end else None


def peek_node(run: Run, name: str, directory: str) -> bytes | None:
    """The node's digest, without a change to `directory`."""
    if data := final_digest(name, directory):
        return data
    record = read_node(run, name, directory)
    return condense(record) if record else _published(name, directory)


def reduce_node(run: Run, name: str, directory: str) -> tuple[bytes | None, bool]:
    """The node's digest, if it recorded anything; and whether that is in `directory` too."""
    spool_path = _find(run, name, directory, "spool")
    if not spool_path and (data := _published(name, directory)):
        return data, True
    record = read_node(run, name, directory)
    if not record:
        return None, False
    is_shared = os.path.isdir(f"{directory}/{layout.NODES}")
    home = directory if is_shared else _places(run, directory)[-1]
    if not is_shared:
        record.facts["samples_left_in"] = home
    data = condense(record)
    path = layout.node_file(home, name, "h5")
    try:
        if spool_path and not record.end:
            _write_early(record, spool_path, path)
            return data, False
        if spool_path and os.path.exists(spool_path):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path + _EARLY)
            hdf5.write(record, path)
        if not spool_path or os.path.exists(spool_path):
            layout.publish(layout.node_file(home, name, "digest"), data)
    except OSError:  # full or read-only: the spool stays, and the summary needs only the digest
        return data, False
    if spool_path and not record.damage:
        layout.remove_spool(spool_path, is_in_scratch=not spool_path.startswith(f"{home}/"))
    return data, is_shared


def _write_early(record: NodeRecord, spool_path: str, path: str) -> None:
    """Of a spool without an end. It may be growing still, and the fuller result must win.

    Whoever reduces the ended spool first removes the staged file. So either we see the end, or
    our rename comes before theirs or fails.
    """
    hdf5.write(record, path + _EARLY)
    with contextlib.suppress(FileNotFoundError):
        if all(entry[0] != "end" for entry in spool.Reader(spool_path).entries()):
            os.replace(path + _EARLY, path)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path + _EARLY)
