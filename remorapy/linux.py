"""Properties of this process that Python has no call for."""

import ctypes
import resource

libc = ctypes.CDLL(None, use_errno=True)
_prctl = libc.prctl  # looked up now: after a fork beside threads, the loader may be locked


def signal_on_parent_death(number: int) -> None:
    _prctl(1, int(number), 0, 0, 0)  # PR_SET_PDEATHSIG


def adopt_orphans() -> None:
    """Orphaned descendants come to us instead of init, and their accounts with them."""
    _prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER


def forbid_core_dump() -> None:
    """A core_pattern that is a pipe ignores the limit."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE


def allow_most_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
