"""A wrapped job on this machine whose output and status are known. Only for use in `isolated`."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

from faults import checks
from rigs.running import REMORAPY, remorapy, wait_until

_ENDINGS = {0: "exit 0", 3: "exit 3", -signal.SIGTERM: "kill $$", -signal.SIGKILL: "kill -9 $$"}


def send(processes, number):
    """Whether any of them was alive to get it."""
    hit = False
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                hit = True
    return hit


def everything():
    assert os.getpid() == 1
    return checks.living(lambda process: process.pid != 1)


class LocalJob:
    """It does its `work`, then copies its input to its output until that closes."""

    def __init__(self, trial, work=":", flags=(), name="job", command=(REMORAPY,), env=None):
        self.random = trial.random
        self.status = self.random.choice(list(_ENDINGS))
        self.text = self.random.randbytes(100).hex() + "\n"
        self.directory = Path("disk/out")
        self.pid_file, self.stdout, self.stderr = (Path(f"{name}.{k}") for k in ("pid", "1", "2"))
        script = f"echo $$ >{self.pid_file}; {work}; cat; echo last >&2; {_ENDINGS[self.status]}"
        period = self.random.choice(["0.01", "0.05", "0.2"])
        options = ["-p", period, "-o", self.directory, *trial.flags, *flags]
        self.began_s = time.monotonic()
        with self.stdout.open("a") as stdout, self.stderr.open("a") as stderr:
            self._popen = subprocess.Popen(
                [*command, *options, "sh", "-c", script],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=os.environ | (env or {}),
            )
        self.launcher = psutil.Process(self._popen.pid)

    @property
    def pid(self):
        """The job's, once it runs."""
        return int(self.pid_file.read_text() or 0) if self.pid_file.exists() else 0

    def ours(self):
        """The launcher's children, less the job. The agent is the first."""
        pid = self.pid
        children = checks.living(lambda p: p.ppid() == self.launcher.pid and p.pid != pid)
        # Before it has told its PID, the job is the child that has stayed in our session.
        return [p for p in children if pid or self._has_own_session(p)]

    def agents(self):
        return [p for p in self.ours() if self._has_own_session(p)][:1]

    @staticmethod
    def _has_own_session(process):
        with contextlib.suppress(ProcessLookupError):
            return os.getsid(process.pid) == process.pid
        return False

    def run_for(self, seconds):
        wait_until(lambda: self.pid)
        time.sleep(seconds)

    def reach_a_random_moment(self):
        """While it starts, runs or has its report written, which are of very different lengths."""
        stage = self.random.choice(["start", "run", "run", "end", "end"])
        if stage == "start":
            if self.random.random() < 0.8:
                wait_until(self.directory.exists)
            time.sleep(self.random.uniform(0, 0.03))
            return
        self.run_for(self.random.uniform(0, 0.4))
        if stage == "end":
            self.let_end()
            time.sleep(self.random.uniform(0, 0.8) ** 2)

    def let_end(self):
        if not self._popen.stdin.closed:
            with contextlib.suppress(BrokenPipeError), self._popen.stdin as stdin:
                stdin.write(self.text.encode())

    def check_unharmed(self, launcher_killed=False):
        self.let_end()
        status = self._popen.wait()
        if launcher_killed:
            checks.nothing_stays(everything)
            if not self.pid:
                assert self.stdout.read_text() == ""
                return
            status = self.status if status == -signal.SIGKILL else status
            with contextlib.suppress(ChildProcessError):  # unless the launcher had reaped it
                status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert status == self.status
        assert self.stdout.read_text() == self.text
        checks.only_our_lines(self.stderr.read_text().replace("last\n", "", 1), [])
        assert "last\n" in self.stderr.read_text()

    @property
    def warnings(self):
        return [line for line in self.stderr.read_text().splitlines() if "remorapy: " in line]

    def check_report(self):
        checks.nothing_stays(everything)
        if not self.directory.exists():
            assert not self.pid or "unmonitored" in self.stderr.read_text()
            return "no record"
        longest_s = time.monotonic() - self.began_s
        done = remorapy("report", self.directory)
        return checks.valid_report(self.directory, done, self.status, longest_s)

    def kill_and_check(self, victims, number=signal.SIGKILL):
        hit = send(victims, number)
        self.check_unharmed(launcher_killed=self.launcher in victims)
        outcome = self.check_report()
        return outcome if hit else "no victim"

    def check_untouched(self):
        """For faults that may not even cost a line or a sample."""
        self.check_unharmed()
        assert not self.warnings, self.warnings
        assert "REMORAPY SUMMARY" in self.stderr.read_text()
        assert "Incomplete" not in self.stderr.read_text(), self.stderr.read_text()
        assert self.check_report() == "complete"
        return "complete"
