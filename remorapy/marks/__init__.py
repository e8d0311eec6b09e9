"""`mark` and `phase`, which run inside the user's program: they never raise, and never hang."""

import os
import time

TYPE_CHECKING = False  # outside a job, not even `typing` is imported
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec, TypeVar

    from remorapy.marks.marker import Marker, Name

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")

_IMPORTED_S = time.monotonic()
_markers: "list[Marker]" = []  # the first counts, should two threads make one each


def _quietly(act: "Callable[[Marker], Result]") -> "Result | None":
    if "REMORA_RUN" not in os.environ:
        return None
    try:
        if not _markers:
            from remorapy.marks.marker import Marker

            _markers.append(Marker(_IMPORTED_S))
        return act(_markers[0])
    except Exception:  # noqa: BLE001 - a lost mark must not cost the job
        return None


def mark(name: str) -> None:
    """Start a phase of the job. It lasts until the next mark, on any node, or the job's end."""
    _quietly(lambda marker: marker.mark(name))


class phase:
    """`with remorapy.phase(NAME):` is a phase for as long as any process is inside the block."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._begun: list[tuple[Name, str | None] | None] = []

    def __enter__(self) -> None:
        self._begun.append(_quietly(lambda marker: marker.begin(self._name)))

    def __exit__(self, *error: object) -> None:
        if begun := self._begun.pop():
            _quietly(lambda marker: marker.end(*begun))

    def __call__(self, function: "Callable[Arguments, Result]") -> "Callable[Arguments, Result]":
        """As a decorator."""
        import functools

        @functools.wraps(function)
        def in_phase(*positional: "Arguments.args", **named: "Arguments.kwargs") -> "Result":
            with phase(self._name):
                return function(*positional, **named)

        return in_phase
