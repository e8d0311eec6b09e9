"""Jobs on the test cluster of slurm/minicluster, submitted as its ordinary user."""

import os
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

from rigs.running import BIN, ROOT, Result, need, unavailable, wait_until

MINICLUSTER = str(ROOT / "slurm/minicluster")


class Cluster:
    def __init__(self, nodes=3, **settings):
        if os.geteuid():
            unavailable("the test cluster needs root")
        need("slurmd", "slurmctld", "sbatch", "munged", "ip", "sshd")
        self.top = Path(tempfile.mkdtemp(prefix="remorapy-cluster-", dir="/tmp"))
        self.top.chmod(0o755)
        self._env = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"} | settings
        self._env["MINICLUSTER_DIR"] = str(self.top / "cluster")
        self.cwd = self.top
        started = self._call("up", str(nodes))
        if started.returncode:
            unavailable(f"the test cluster does not start: {started.stderr}")
        if self.run("remorapy", "--version").returncode:
            self.close()
            unavailable(f"the cluster's user can't run {BIN}/remorapy; see docs/architecture.md")

    def _call(self, *arguments, **options):
        return subprocess.run(
            [MINICLUSTER, *map(str, arguments)],
            env=self._env,
            cwd=self.cwd,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=200,
            **options,
        )

    def close(self):
        self.cwd = self.top
        self._call("down", check=True)
        shutil.rmtree(self.top)

    def fresh_directory(self):
        self.cwd = Path(tempfile.mkdtemp(dir=self.top))
        self.cwd.chmod(0o777)

    def run(self, *command, **options):
        """On the login host."""
        return self._call("run", "env", f"PATH={BIN}:/usr/bin:/bin", *command, **options)

    def root(self, host, *command):
        return self._call("root", host, *command)

    def write(self, name, text):
        (self.cwd / name).write_text(textwrap.dedent(text))
        (self.cwd / name).chmod(0o755)

    def submit(self, script, *options):
        script = textwrap.dedent(script).lstrip()
        script = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
        done = self.run("sbatch", "--parsable", *options, input=script)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _has_ended(self, job_id):
        """A controller that is too busy to answer lists no job either."""
        queue = self.run("squeue", "-h", "-j", job_id)
        return not queue.stdout and (not queue.returncode or "Invalid job id" in queue.stderr)

    def wait(self, job_id, timeout_s=150):
        """The job's first output directory; both streams are its log."""
        wait_until(lambda: self._has_ended(job_id), timeout_s)
        logs = sorted(self.cwd.glob(f"slurm-{job_id}*.out"))
        log = "".join(path.read_text(errors="replace") for path in logs)
        shown = self.run("scontrol", "show", "job", job_id).stdout
        code = int(shown.partition(" ExitCode=")[2].partition(":")[0])
        return Result(self.cwd / f"remora_{job_id}", code, log, log)

    def job(self, script, *options):
        return self.wait(self.submit(script, *options))

    def cancel_all(self):
        if self.run("squeue", "-h").stdout:
            self.run("scancel", "--me")
            wait_until(lambda: not self.run("squeue", "-h").stdout)
