"""Compiles a shim on first use, and keeps it in the user's cache."""

import hashlib
import os
import pathlib
import shutil
import subprocess
from collections.abc import Sequence

import remorapy.templates
from remorapy.installation import cache_folder
from remorapy.messages import Problem
from remorapy.record.layout import replacing

_TIMEOUT_S = 30


def source(*parts: str) -> str:
    """The files of templates/shims, one after the other."""
    folder = pathlib.Path(remorapy.templates.__path__[0], "shims")
    return "\n".join((folder / f"{part}.c").read_text(encoding="utf-8") for part in parts)


def library(name: str, code: str, options: Sequence[str] = ()) -> str:
    """The path of a shared library built from C source."""
    folder = cache_folder()
    if not folder:
        raise Problem("there is no writable cache directory to compile it in (XDG_CACHE_HOME)")
    # One home directory may serve clusters with different systems.
    system = f"{os.uname().machine} {os.confstr('CS_GNU_LIBC_VERSION')}"
    key = "\0".join((code, *options, system))
    path = f"{folder}/{name}-{hashlib.sha256(os.fsencode(key)).hexdigest()[:16]}.so"
    if not os.path.exists(path):
        with replacing(path) as temporary:
            _compile(code, options, temporary)
    return path


def _compile(code: str, options: Sequence[str], output: str) -> None:
    # On a Cray, cc is a wrapper that links its own libraries in.
    compiler = shutil.which("gcc") or shutil.which("cc")
    if not compiler:
        raise Problem("there is no C compiler (gcc or cc) on the PATH")
    command = [compiler, "-O2", "-shared", "-fPIC", "-o", output, "-x", "c", "-", *options]
    try:
        done = subprocess.run(
            command, input=code, capture_output=True, errors="replace", timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise Problem(f"{compiler} took more than {_TIMEOUT_S} s") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit {done.returncode}"]
        raise Problem(f"{compiler} failed: {next((n for n in lines if 'error' in n), lines[0])}")
