"""Write the samples as CSV, text, SQLite or a Perfetto trace."""

import argparse
import importlib
import os
import re
import shutil
import stat
from collections.abc import Callable
from typing import Any

from remorapy import hosts
from remorapy.messages import Problem, say
from remorapy.record import layout

_SUFFIXES = {"csv": "", "text": "_text", "sqlite": ".sqlite", "perfetto": ".trace.json"}
_BY_EXTENSION = {".csv": "csv", ".json": "perfetto"}
_BY_EXTENSION |= dict.fromkeys((".sqlite", ".sqlite3", ".db"), "sqlite")
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".parquet", ".h5", ".hdf5", ".npz", ".gz", ".zip")
_STREAMS = ("csv", "perfetto")


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("remorapy export", description=__doc__)
    add = parser.add_argument
    add("run", nargs="?", metavar="DIR|JOBID", help="default: the newest here")
    add("--format", type=str.lower, choices=_SUFFIXES, help="default: by PATH's ending, else csv")
    add("-o", "--output", metavar="PATH", help="default: stdout for csv, else a new name here")
    add("--nodes", metavar="LIST", help="only these, such as c[101-104],c200")
    add("--metrics", metavar="LIST", default="", help="only these, such as cpu.job,memory,'gpu.*'")
    add("--force", action="store_true", help="replace PATH if it exists")
    options = parser.parse_args(arguments)
    extension = os.path.splitext(options.output or "")[1].lower()
    if extension in _NOT_WRITTEN and not options.format:
        parser.error(f"there is no {extension} format; spreadsheets and data frames read .csv")
    options.format = options.format or _BY_EXTENSION.get(extension, "csv")
    return options


def _write_folder(write: Callable[[Any], None], path: str, force: bool) -> None:
    if os.path.isdir(path):
        if os.listdir(path) and not force:
            raise Problem(f"{path} is not empty; choose another with -o, or use --force")
        write(path)
        return
    os.mkdir(path)
    try:
        write(path)
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise


def _write_file(write: Callable[[Any], None], path: str, force: bool) -> None:
    """Nothing is lost, or left half written, if the export fails."""
    if os.path.exists(path) and os.path.getsize(path) and not force:
        raise Problem(f"{path} exists; choose another with -o, or use --force")
    with layout.replacing(os.path.realpath(path)) as temporary:
        open(temporary, "xb").close()
        write(temporary)


def _deliver(write: Callable[[Any], None], kind: str, path: str, force: bool) -> None:
    is_stdout = path in ("-", "/dev/stdout")
    mode = os.stat(path).st_mode if not is_stdout and os.path.exists(path) else stat.S_IFREG
    if is_stdout or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        if kind not in _STREAMS:
            raise Problem(f"the {kind} format can't be streamed; give -o a name")
        write(1 if is_stdout else path)
        return
    if stat.S_ISDIR(mode) and kind != "text":
        raise Problem(f"{path} is a directory; give -o the name of a file")
    try:
        (_write_folder if kind == "text" else _write_file)(write, path, force)
    except OSError as error:
        raise Problem(f"can't write {path}: {error.strerror}") from error


def main(arguments: list[str]) -> int:
    options = _options(arguments)

    from remorapy.export.selection import Selection
    from remorapy.job.model import NO_RECORD
    from remorapy.results import Results

    try:
        nodes = hosts.expand(options.nodes) if options.nodes else []
    except ValueError as error:
        raise Problem(f"--nodes {options.nodes}: {error}") from error
    results = Results(options.run)
    selection = Selection(results, nodes, re.findall(r"[^,\s]+", options.metrics))
    kind = options.format
    default = "-" if kind == "csv" else os.path.basename(results.directory) + _SUFFIXES[kind]
    module = importlib.import_module(f"remorapy.export.{kind}")
    path = options.output or default
    _deliver(lambda target: module.write(selection, target), kind, path, options.force)
    if not options.output and path != "-":
        say(f"wrote {path}")
    if lacking := [node for node in selection.nodes if node in results.unreadable]:
        first = f"{lacking[0]}: {results.unreadable[lacking[0]]}"
        say(f"samples of {hosts.fold(lacking)} are missing from the export ({first})")
    # A node that died is part of the run's story. A file that can't be read is an error.
    return int(any(results.unreadable[node] != NO_RECORD for node in lacking))
