"""Writes all outputs of a job. The same code serves a finished, a killed and a running one."""

import errno
import json
import os
from collections.abc import Callable, Mapping

import h5py

from remorapy.findings.evaluate import conclude
from remorapy.job.model import Job, assemble
from remorapy.job.summary import fullness, written
from remorapy.record import hdf5, layout, manifest
from remorapy.reduce.node import final_digest
from remorapy.report import text

_ATTEMPTS = 3


WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


def _write_job_file(job: Job, summary_json: str) -> None:
    path = f"{job.directory}/{layout.JOB_HDF5}"
    file = hdf5.create(path)
    file["summary"] = summary_json
    links = file.create_group("nodes")
    for node in job.nodes:
        target = layout.node_file(".", node.name, "h5")[2:]
        links[os.path.basename(target).removesuffix(".h5")] = h5py.ExternalLink(target, "/")
    hdf5.save(file, path)


def build(
    directory: str,
    gathered: Mapping[str, bytes] | None = None,
    aggregation: str | None = None,
    progress: Callable[[], None] = lambda: None,
    html: bool | None = None,
) -> str:
    """Returns the text summary. A fuller result that is already there stays."""
    for name, digest in (gathered or {}).items():
        path = layout.node_file(directory, name, "digest")
        if not os.path.exists(path):  # its node doesn't see this file system
            layout.publish(path, digest)
    # Whoever has a fuller result may write it while we write ours, and it must be the last.
    for _ in range(_ATTEMPTS):
        job = assemble(directory, gathered, aggregation, progress)
        screen = _write(job, aggregation, progress, job.settings.html if html is None else html)
        if not _is_outdated(job):
            break
    return screen


def unsaved_summary(directory: str, gathered: Mapping[str, bytes] | None = None) -> str:
    """For when `build` could not write."""
    job = assemble(directory, gathered)
    return text.render(job, conclude(job), with_page=False) if job.nodes else ""


def _is_outdated(job: Job) -> bool:
    """Whether the command or an agent has ended since the job was assembled."""
    if not job.ending and manifest.read(job.directory).ending:
        return True
    unfinished = [*job.missing, *(node.name for node in job.nodes if not node.end)]
    return any(final_digest(name, job.directory) for name in unfinished)


def _write(job: Job, aggregation: str | None, progress: Callable[[], None], with_page: bool) -> str:
    directory, summary = job.directory, conclude(job)
    existing = written(directory)
    if existing and fullness(existing) > fullness(summary):
        path = f"{directory}/{layout.SUMMARY_TEXT}"
        if os.path.exists(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read()
    if existing and not aggregation and fullness(existing) == fullness(summary):
        summary["aggregation"] = existing.get("aggregation", job.aggregation)

    screen = text.render(job, summary, with_page)
    summary_json = json.dumps(summary, indent=1 if len(job.nodes) <= 64 else None, allow_nan=False)
    layout.publish(f"{directory}/{layout.SUMMARY_TEXT}", screen.encode())
    layout.publish(f"{directory}/{layout.SUMMARY_JSON}", summary_json.encode() + b"\n")
    _write_job_file(job, summary_json)
    progress()
    if with_page:
        from remorapy.report.html import page

        layout.publish(f"{directory}/{layout.SUMMARY_HTML}", page.render(job, summary).encode())
    return screen
