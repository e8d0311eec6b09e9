"""Follows a running job: on a screen until it ends, or once into a pipe. Nothing is written."""

import os
import time

from remorapy.job.summary import written
from remorapy.live import view
from remorapy.live.findings import LiveFindings
from remorapy.live.nodes import ENDED, LiveNode, Now
from remorapy.live.view import Line
from remorapy.record import layout, manifest

_PIPE_WIDTH = 80
_REFRESH_S = 1.0
_REST = 3  # times as long as a refresh took: a login node is shared
_KEYS_S = 0.1
_RECORD_FILES = ("run", ".spool", ".h5")
_SUMMARY_S = 15.0  # after the last change to the record, a summary may still be on its way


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
        return view.finding_lines(self._findings.findings, self._findings.elapsed_s, width)

    def compose(self, width: int, height: int) -> list[Line]:
        findings = self._finding_lines(width)
        return view.screen(self._recorded.run, self._now(), findings, width, height)

    def print_once(self) -> bool:
        """Whether the job still runs. The nodes come at once; findings may take a while."""
        self.refresh()
        if self.has_ended():
            return False
        nodes = self._now()
        _print(view.node_lines(self._recorded.run, nodes, _PIPE_WIDTH))
        _print([Line(""), *view.alert_lines(nodes)])
        while self._findings.findings is None:
            self._findings.step()
        _print(self._finding_lines(_PIPE_WIDTH))
        return True

    def watch(self) -> None:
        """Until the job ends or the user has seen enough."""
        from remorapy.live.terminal import Terminal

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

    def _is_summary_final(self, changed_s: float) -> bool:
        """One that `remorapy report` wrote while the job ran is older than the record."""
        if not (summary := written(self.directory)):
            return False
        written_s = os.stat(f"{self.directory}/{layout.SUMMARY_JSON}").st_mtime
        return written_s >= changed_s or bool(summary["complete"])

    def _changed_s(self) -> float:
        """When the record was last written to."""
        try:
            entries = os.scandir(f"{self.directory}/{layout.NODES}")
            return max(e.stat().st_mtime for e in entries if e.name.endswith(_RECORD_FILES))
        except FileNotFoundError:  # a spool was just reduced
            return time.time()

    def final_summary(self) -> str | None:
        """Waits for one that may be on its way."""
        give_up_s = time.time() + _SUMMARY_S
        while not self._is_summary_final(changed_s := self._changed_s()):
            if time.time() > min(give_up_s, changed_s + _SUMMARY_S):
                return None
            time.sleep(_KEYS_S)
        with open(f"{self.directory}/{layout.SUMMARY_TEXT}", encoding="utf-8") as file:
            return file.read()


def _print(lines: list[Line]) -> None:
    print(*(line.text.rstrip() for line in lines), sep="\n", flush=True)
