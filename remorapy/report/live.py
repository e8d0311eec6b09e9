"""Follows a running job: on a screen until it ends, or once into a pipe. Nothing is written."""

import contextlib
import os
import time

from remorapy.record import layout, manifest
from remorapy.report import live_view
from remorapy.report.live_findings import LiveFindings
from remorapy.report.live_nodes import ENDED, LiveNode, Now
from remorapy.report.live_view import Line

_PIPE_WIDTH = 80
_REFRESH_S = 1.0
_REST = 3  # times as long as a refresh took: a login node is shared
_KEYS_S = 0.1
_SUMMARY_S = 30.0  # after the last change to the record, a summary may still be on its way


class Follower:
    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._recorded = recorded = manifest.read(directory)
        self._nodes = [LiveNode(recorded.run, directory, name) for name in recorded.nodes]
        self._findings = LiveFindings(directory, recorded, self._nodes)

    def _now(self) -> list[Now]:
        return [node.now for node in self._nodes]

    def refresh(self) -> None:
        for node in self._nodes:
            node.refresh()

    def has_ended(self) -> bool:
        if self._recorded.ending or manifest.read(self.directory).ending:
            return True
        return all(now.trouble == ENDED for now in self._now())

    def _finding_lines(self, width: int) -> list[Line]:
        return live_view.finding_lines(self._findings.findings, self._findings.elapsed_s, width)

    def compose(self, width: int, height: int) -> list[Line]:
        findings = self._finding_lines(width)
        return live_view.screen(self._recorded.run, self._now(), findings, width, height)

    def print_once(self) -> bool:
        """Whether the job still runs. The nodes come at once; findings may take a while."""
        self.refresh()
        if self.has_ended():
            return False
        nodes = self._now()
        _print(live_view.node_lines(self._recorded.run, nodes, _PIPE_WIDTH))
        _print([Line(""), *live_view.alert_lines(nodes)])
        while self._findings.findings is None:
            self._findings.step()
        _print(self._finding_lines(_PIPE_WIDTH))
        return True

    def watch(self) -> None:
        """Until the job ends or the user has seen enough."""
        from remorapy.report.live_terminal import Terminal

        terminal = Terminal(self.compose)
        with terminal.taken():
            is_first = True
            while not terminal.is_leaving and not self.has_ended():
                began_s = drawn_s = time.monotonic()
                for node in self._nodes:
                    node.refresh()
                    if time.monotonic() > drawn_s + _REFRESH_S:  # the first look at a long job
                        terminal.draw()
                        terminal.attend(0)
                        drawn_s = time.monotonic()
                        if terminal.is_leaving:
                            return
                terminal.draw()
                rest_s = 0 if is_first else (1 + _REST) * (time.monotonic() - began_s)
                due_s, is_first = began_s + max(_REFRESH_S, rest_s), False
                while True:
                    terminal.attend(0 if self._findings.step() else _KEYS_S)
                    if terminal.is_leaving or time.monotonic() >= due_s:
                        break

    def final_summary(self) -> str | None:
        """One that `remorapy report` wrote while the job ran is older than the record."""
        path, nodes = f"{self.directory}/{layout.SUMMARY_TEXT}", f"{self.directory}/{layout.NODES}"
        give_up_s = time.monotonic() + _SUMMARY_S
        while time.monotonic() < give_up_s:
            changed_s = time.time()
            with contextlib.suppress(FileNotFoundError):
                kept = (e for e in os.scandir(nodes) if e.name.endswith(("run", ".spool", ".h5")))
                changed_s = max(entry.stat().st_mtime for entry in kept)
                if os.stat(path).st_mtime >= changed_s:
                    break
            if time.time() > changed_s + _SUMMARY_S:
                break
            time.sleep(_KEYS_S)
        with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8") as file:
            return file.read()
        return None


def _print(lines: list[Line]) -> None:
    print(*(line.text.rstrip() for line in lines), sep="\n", flush=True)
