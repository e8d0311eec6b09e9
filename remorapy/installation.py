"""Where this installation is, and how it starts another copy of itself."""

import os
import sys

_SCRIPT = os.path.abspath(sys.argv[0]) if sys.argv else ""


def own_command(subcommand: str) -> list[str]:
    return [sys.executable, "-I", "-X", "utf8", _SCRIPT, subcommand]


def prefix() -> str:
    in_bin = os.path.basename(_SCRIPT) == "remorapy-python"
    return os.path.dirname(os.path.dirname(_SCRIPT)) if in_bin else sys.prefix


def cache_folder() -> str | None:
    """The user's cache, or None where it can't be written."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    try:
        os.makedirs(f"{home}/remorapy", mode=0o700, exist_ok=True)
    except OSError:
        return None
    return f"{home}/remorapy" if os.access(f"{home}/remorapy", os.W_OK) else None
