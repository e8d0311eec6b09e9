"""Runs the combinations that are still owed, one at a time, each as an ordinary monitored run."""

import os
import signal
import stat
from collections.abc import Callable
from typing import Any

from remorapy import installation, units
from remorapy.job.summary import written
from remorapy.launcher.inherited import Inherited
from remorapy.messages import printable, say, show
from remorapy.reduce.attribution import NODE_WIDE
from remorapy.report import text
from remorapy.scaling.plan import Point
from remorapy.scaling.study import Study, Trial, named_files, stamp

_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_KEPT_FUNCTIONS = 40
_SHORT_S, _WHOLE_PROFILE = 10.0, 0.9
_FUNCTION_KEYS = ("name", "library", "fraction", "cpu_s", "busiest_thread_s")


def _measured(directory: str, status: int) -> dict[str, Any]:
    if not (summary := written(directory)):
        return {"failure": f"no record (exit {os.waitstatus_to_exitcode(status)})"}
    if summary["exit_code"] != 0 or summary["cause"]:
        return {"failure": summary["cause"] or text.outcome(summary)}
    own = {topic: basis != NODE_WIDE for topic, basis in summary["basis"].items()}
    # perf takes a moment to attach. What it misses of a short run would pass for a speed-up.
    coverage = summary.get("profile", {}).get("coverage") or 0
    is_whole = summary["elapsed_s"] >= _SHORT_S or coverage >= _WHOLE_PROFILE
    functions = summary.get("hot_functions", []) if is_whole else []
    return {
        "failure": None,
        "elapsed_s": summary["elapsed_s"],
        "cpu_s": summary["cpu_s"] if own["cpu"] else None,
        "memory_peak_bytes": summary["memory_peak_bytes"] if own["memory"] else None,
        "profile_left_out": "profile" in summary and not is_whole,
        "hot_functions": [
            {key: function.get(key) for key in _FUNCTION_KEYS}
            for function in functions[:_KEPT_FUNCTIONS]
        ],
    }


class Runner:
    def __init__(
        self, study: Study, command: list[str], flags: list[str], inherited: Inherited
    ) -> None:
        self._study, self._command, self._flags, self._inherited = study, command, flags, inherited
        self._stopping = _STOPPING - inherited.ignored
        self._input_offset = os.lseek(0, 0, os.SEEK_CUR) if stamp(0) else None
        self.stopped_by = 0  # a signal's number

    def run(
        self,
        points: list[Point],
        too_large: dict[Point, str],
        repeats: int,
        after_each: Callable[[], object],
    ) -> None:
        """Round by round, so that a slow hour of the machine falls on all combinations alike."""
        done = {point: len(self._study.good(point)) for point in points}
        fitting = [point for point in points if point not in too_large]
        owed = [point for round_ in range(repeats) for point in fitting if done[point] <= round_]
        if any(done.values()):
            say(f"resuming {self._study.directory}: {sum(done.values())} done, {len(owed)} to run")
        if skipped := [point for point in too_large if not done[point]]:
            more = f" and {len(skipped) - 1} more" * (len(skipped) > 1)
            say(f"skipping {skipped[0].label} ({too_large[skipped[0]]}){more}")
        if owed and stat.S_ISFIFO(os.fstat(0).st_mode):
            say("a pipe can't be read again, so the runs get no input; < FILE works")
        signal.pthread_sigmask(signal.SIG_BLOCK, self._stopping | {signal.SIGCHLD})
        for number, point in enumerate(owed, 1):
            if pending := signal.sigpending() & self._stopping:
                self.stopped_by = min(pending)
                break
            show(f"[{number}/{len(owed)}] {printable(point.label)} ... ")
            trial = self._try(point)
            if self.stopped_by:
                show("interrupted\n")
                break
            self._study.add(trial)
            if trial["failure"]:
                log = os.path.relpath(f"{self._study.directory}/{trial['directory']}.log")
                show(f"failed: {trial['failure']}; see {printable(log)}\n")
            else:
                show(f"{units.duration(trial['elapsed_s'])}\n")
            after_each()
        if self.stopped_by:
            say(f"stopped by {signal.Signals(self.stopped_by).name}; the same line resumes")

    def _try(self, point: Point) -> Trial:
        command, directory = point.fill(self._command), self._study.free_name(point)
        before = named_files(command)
        status = self._wait(self._start(command, point.variables, directory))
        return {
            "values": dict(point.values),
            "directory": os.path.basename(directory),
            # What the run itself changed is its output.
            "inputs": {path: old for path, old in before.items() if stamp(path) == old},
        } | _measured(directory, status)

    def _start(self, command: list[str], variables: dict[str, str], directory: str) -> int:
        monitor = [f"{installation.prefix()}/bin/remorapy", *self._flags, "-o", directory, "--"]
        with open(f"{directory}.log", "xb") as log:
            if pid := os.fork():
                return pid
            try:
                if self._input_offset is None:
                    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                else:
                    os.lseek(0, self._input_offset, os.SEEK_SET)
                for fd in (1, 2):
                    os.dup2(log.fileno(), fd)
                self._inherited.become([*monitor, *command], variables)
            finally:
                os._exit(126)

    def _wait(self, pid: int) -> int:
        """A run that was told to stop may exit with 0, early. Its time must not count."""
        while True:
            got = signal.sigwaitinfo(self._stopping | {signal.SIGCHLD})
            if got.si_signo != signal.SIGCHLD:
                self.stopped_by = got.si_signo
                if got.si_pid:  # else it is the terminal's, and the run has it too
                    os.kill(pid, got.si_signo)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return status
