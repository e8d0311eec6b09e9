"""Where this installation is, and how it starts another copy of itself."""

import os
import sys
from types import ModuleType

_BY_COMMAND = bool(sys.argv) and os.path.basename(sys.argv[0]) == "remorapy-python"
_SCRIPT = os.path.abspath(
    sys.argv[0] if _BY_COMMAND else f"{os.path.dirname(__file__)}/__main__.py"
)


def own_command(subcommand: str) -> list[str]:
    return [sys.executable, "-I", "-X", "utf8", _SCRIPT, subcommand]


def prefix() -> str:
    return os.path.dirname(os.path.dirname(_SCRIPT)) if _BY_COMMAND else sys.prefix


def modules(package: ModuleType) -> list[str]:
    """The names of its modules. pkgutil would import inspect, which costs every job 10 ms."""
    files = sorted(os.listdir(package.__path__[0]))
    return [
        file[:-3] for file in files if file.endswith(".py") and not file.startswith((".", "__"))
    ]


def cache_folder() -> str | None:
    """The user's cache, or None where it can't be written."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    try:
        os.makedirs(f"{home}/remorapy", mode=0o700, exist_ok=True)
    except OSError:
        return None
    return f"{home}/remorapy" if os.access(f"{home}/remorapy", os.W_OK) else None
