"""Runs the installed command, and reads what it left."""

import functools
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

BIN = Path(sys.executable).parent
REMORAPY = str(BIN / "remorapy")
ROOT = Path(__file__).parents[2]
MIB = 1 << 20


class Output:
    """An output directory."""

    def __init__(self, directory):
        self.directory = Path(directory)

    @functools.cached_property
    def summary(self):
        return json.loads((self.directory / "remora_summary.json").read_text())

    @property
    def text(self):
        return (self.directory / "remora_summary.txt").read_text()

    @property
    def node(self):
        (node,) = self.summary["nodes"].values()
        return node

    @property
    def findings(self):
        return [finding["id"] for finding in self.summary["findings"]]

    @functools.cached_property
    def job(self):
        from remorapy.job.model import assemble

        return assemble(str(self.directory))


class Result(Output):
    """A finished command."""

    def __init__(self, directory, returncode, stdout, stderr):
        super().__init__(directory)
        self.returncode, self.stdout, self.stderr = returncode, stdout, stderr

    @property
    def warnings(self):
        return [line for line in self.stderr.splitlines() if line.startswith("remorapy: ")]


def remorapy(*arguments, env=None, **options):
    """Any subcommand or job, in the current directory. The result's directory is the new one."""
    before = set(Path().glob("*/nodes/run"))
    done = subprocess.run(
        [REMORAPY, *(a if isinstance(a, bytes) else str(a) for a in arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        timeout=200,
        **options,
    )
    new = [path.parent.parent.resolve() for path in set(Path().glob("*/nodes/run")) - before]
    return Result(new[0] if new else "no-output", done.returncode, done.stdout, done.stderr)


def python(code):
    """A command that runs this code."""
    return [sys.executable, "-c", textwrap.dedent(code)]


def wait_until(condition, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.05)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def unavailable(reason):
    """Skip; but CI installs everything, so there it is a failure."""
    (pytest.fail if os.environ.get("REQUIRE_ALL_TESTS") else pytest.skip)(reason)


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin:/sbin"):
            unavailable(f"{program} is not installed")
