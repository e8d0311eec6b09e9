"""Asking a vendor's program, where the kernel has no file to read."""

import os

from remorapy.collect.collector import Unavailable

_TIMEOUT_S = 4.0


def ask(argv: list[str], usual_folder: str, question: str = "") -> str:
    """What it prints. `usual_folder` is where it is installed, which users' paths often lack."""
    import shutil
    import subprocess

    name = argv[0]
    program = shutil.which(name) or shutil.which(name, path=usual_folder)
    if not program:
        denied = os.path.exists(f"{usual_folder}/{name}")
        raise Unavailable(f"this user may not run {name}" if denied else f"{name} is not installed")
    try:
        done = subprocess.run(
            [program, *argv[1:]],
            input=question,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{name} does not answer") from None
    except OSError as error:
        raise Unavailable(f"{name} can't be run: {error.strerror}") from error
    if done.returncode:
        words = (done.stderr + done.stdout).strip().partition("\n")[0][:120]
        raise Unavailable(f"{name} failed: {words or f'exit {done.returncode}'}")
    return done.stdout
