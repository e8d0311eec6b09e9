"""The directory of a study: which command it belongs to, and the runs that have ended."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import shutil
import stat
from typing import Any

from remorapy.collect.catalog import OPT_IN
from remorapy.messages import Problem, say
from remorapy.record import layout
from remorapy.scaling.plan import Point
from remorapy.settings import Settings

Trial = dict[str, Any]  # one run that ended

_STATE = "runs.json"
_LOCK = ".lock"
_SHAPING_SETTINGS = (*OPT_IN, "hosts", "hostfile")
_SHAPING_VARIABLES = (
    r"LOADEDMODULES|LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|SLURM_JOB_PARTITION|PBS_QUEUE|LSB_QUEUE"
    r"|OMP_\w+|\w+_NUM_THREADS"
)


def _hashed(value: Any) -> str:
    """Commands and variables may hold secrets."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def identity(command: list[str], point: Point, settings: Settings) -> str:
    """Equal for two studies only if their runs can stand in one table."""
    named = set(re.findall(r"\$\{?(\w+)", " ".join(command)))
    variables = sorted(
        (name, value)
        for name, value in os.environ.items()
        if (name in named or re.fullmatch(_SHAPING_VARIABLES, name)) and name not in point.variables
    )
    shaping = [getattr(settings, name) for name in _SHAPING_SETTINGS]
    names = sorted(dict(point.values))
    return _hashed([command, os.getcwd(), names, variables, shaping, stamp(0)])


def stamp(file: str | int) -> list[int] | None:
    """What changes when a file does."""
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(file)).st_mode):
            return [status.st_size, status.st_mtime_ns]
    return None


def named_files(command: list[str]) -> dict[str, list[int]]:
    """The programs and files that a command names, also inside a script given to `sh -c`."""
    words = {*command, *re.split(r"""[\s=<>;&|()'"]+""", " ".join(command))}
    paths = words | set(filter(None, map(shutil.which, words)))
    return {path: found for path in sorted(paths) if (found := stamp(path))}


class Study:
    def __init__(self, directory: str, identity: str, trials: list[Trial]) -> None:
        self.directory, self._identity, self._trials = directory, identity, trials

    def trials(self, point: Point) -> list[Trial]:
        values = dict(point.values)
        return [trial for trial in self._trials if trial["values"] == values]

    def good(self, point: Point) -> list[Trial]:
        return [trial for trial in self.trials(point) if not trial["failure"]]

    def free_name(self, point: Point) -> str:
        """For a run's directory and, with .log, its output."""
        stem = re.sub(r"[^\w.+]+", "-", "_".join(f"{n}-{v}" for n, v in point.values), flags=re.A)
        paths = (f"{self.directory}/{stem[:120]}_run{count}" for count in itertools.count(1))
        return next(p for p in paths if not os.path.lexists(p) and not os.path.lexists(f"{p}.log"))

    def add(self, trial: Trial) -> None:
        self._trials.append(trial)
        self.save()

    def save(self) -> None:
        state = {"identity": self._identity, "runs": self._trials}
        layout.publish(f"{self.directory}/{_STATE}", json.dumps(state).encode())


def _lock(directory: str) -> None:
    """Until we exit. Some file systems have no locks."""
    fd = os.open(f"{directory}/{_LOCK}", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise Problem("another remorapy scale is using it") from error
    except OSError:
        return


def _resume(directory: str, identity: str) -> Study:
    """Raises Problem with the reason why not."""
    try:
        with open(f"{directory}/{_STATE}", "rb") as file:
            state = json.load(file)
        if state["identity"] != identity:
            raise Problem("its command, options or environment differ")
        for trial in state["runs"]:
            for path, before in trial["inputs"].items():
                if not trial["failure"] and stamp(path) != before:
                    raise Problem(f"{path} has changed")
        _lock(directory)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Problem(f"it has no usable {_STATE}") from error
    return Study(directory, identity, state["runs"])


def take(stem: str, identity: str, fresh: bool) -> Study:
    """The newest study of this command in STEM, STEM-2 and so on, or else a new one."""
    taken = list(itertools.takewhile(os.path.lexists, layout.alternatives(stem)))
    refusals = []
    for directory in [] if fresh else reversed(taken):
        try:
            return _resume(directory, identity)
        except Problem as problem:
            refusals.append(f"not resuming {os.path.basename(directory)}: {problem}")
    if refusals:
        say(refusals[0])
    os.makedirs(os.path.dirname(stem), exist_ok=True)
    for directory in layout.alternatives(stem):
        with contextlib.suppress(FileExistsError):
            os.mkdir(directory)
            break
    _lock(directory)
    study = Study(directory, identity, [])
    study.save()
    return study
