"""What remorapy says to the user: single lines on stderr."""

import contextlib
import os

_said: set[str] = set()


class Problem(Exception):
    """Something the user can act on. The message names the cause."""


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, so that text stays one line of text."""
    if text.isprintable():
        return text
    text = text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def show(text: str) -> None:
    """Write to stderr. A closed or full stderr is not our problem to raise."""
    with contextlib.suppress(OSError):
        os.write(2, text.encode("utf-8", "surrogateescape"))


def say(text: str, topic: str = "") -> None:
    """Print one line. Of the lines on one topic only the first is printed."""
    if (topic or text) not in _said:
        _said.add(topic or text)
        show(f"remorapy: {printable(text)}\n")


def cause(error: BaseException) -> str:
    """An exception in a few words."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, Problem) else f"{type(error).__name__}: {error}"
