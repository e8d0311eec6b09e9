"""A screen that is redrawn in place, and given back as it was however the program ends."""

import contextlib
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from remorapy.live.view import Line

_LEAVING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Terminal:
    """Signals only set a flag, so that no spool is left half read."""

    def __init__(self, compose: Callable[[int, int], list[Line]]) -> None:
        self.is_leaving = False
        self._compose = compose  # the lines for a width and a height
        self._console = Console()
        self._taken = contextlib.ExitStack()
        self._live = Live(console=self._console, screen=True, auto_refresh=False)
        self._signals: list[int] = []
        self._keyboard: list[int] = []

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        for number in (*_LEAVING, signal.SIGTSTP, signal.SIGWINCH):
            signal.signal(number, lambda number, _: self._signals.append(number))
        try:
            self._take()
            yield
        finally:
            for number in (*_LEAVING, signal.SIGTSTP):
                signal.signal(number, signal.SIG_DFL)
            self._taken.close()

    def _take(self) -> None:
        self._keyboard = [0] if sys.stdin and sys.stdin.isatty() else []
        for fd in self._keyboard:
            self._taken.callback(termios.tcsetattr, fd, termios.TCSAFLUSH, termios.tcgetattr(fd))
            tty.setcbreak(fd)
        self._taken.enter_context(self._live)

    def draw(self) -> None:
        width, height = os.get_terminal_size()
        self._console.size = width, height = width or 80, height or 24
        lines = self._compose(width, height - 1)[: height - 1]
        lines += [Line("")] * (height - 1 - len(lines)) + [Line("q quits; the job runs on", "dim")]
        text = Text("\n", no_wrap=True, overflow="crop").join(Text(*line) for line in lines)
        self._live.update(text, refresh=True)

    def attend(self, wait_s: float) -> None:
        """Take keys and signals."""
        if select.select(self._keyboard, [], [], wait_s)[0]:
            keys = os.read(0, 64)
            self.is_leaving |= not keys or b"q" in keys.lower()
        while self._signals:
            number = self._signals.pop()
            self.is_leaving |= number in _LEAVING
            if number == signal.SIGTSTP:
                self._taken.close()
                os.kill(os.getpid(), signal.SIGSTOP)
                self._take()
            if not self.is_leaving:
                self.draw()
