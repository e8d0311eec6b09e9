"""Faults that need no cluster. Each trial runs in namespaces of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from faults import checks
from faults.local_job import LocalJob, everything, send
from remorapy.record import hdf5, spool
from remorapy.record.node import SpoolFollower
from rigs.running import REMORAPY, Output, need, remorapy, wait_until

WEEK_SAMPLES = 600 + (7 * 86400 - 600) // 10  # on the default schedule

# Users can't ask for so short a period.
_HURRIED = """
from remorapy import cli, settings
settings.DECLARED["period"] = settings.DECLARED["period"]._replace(parse=float)
cli.main()
"""


def kill_launcher(trial):
    job = LocalJob(trial)
    job.reach_a_random_moment()
    return job.kill_and_check([job.launcher])


def kill_agent(trial):
    job = LocalJob(trial)
    job.reach_a_random_moment()
    number = trial.random.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])
    return job.kill_and_check(job.agents(), number)


def kill_helpers(trial):
    """Any of the agent, the signal witnesses and the writer of the report."""
    job = LocalJob(trial)
    job.reach_a_random_moment()
    return job.kill_and_check([process for process in job.ours() if trial.random.random() < 0.7])


def kill_all_of_ours(trial):
    job = LocalJob(trial)
    job.reach_a_random_moment()
    return job.kill_and_check([*job.ours(), job.launcher])


def fill_disk(trial):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", "disk"], check=True)
    job = LocalJob(trial)
    job.reach_a_random_moment()
    filler = os.open("disk/filler", os.O_WRONLY | os.O_CREAT)
    free = os.statvfs("disk")
    with contextlib.suppress(OSError):
        os.posix_fallocate(filler, 0, (free.f_bavail - trial.random.randrange(4)) * free.f_frsize)
    job.run_for(trial.random.uniform(0, 0.4))
    if trial.random.random() < 0.3:
        os.truncate(filler, 0)
    job.check_unharmed()
    assert len(job.warnings) <= 2, job.warnings  # while it ran, and for the report
    os.truncate(filler, 0)
    return job.check_report()


def _abandoned_record(trial):
    """A job of which only spools are left, and the number of samples in its node's."""
    job = LocalJob(trial, flags=["-p", "0.01"])
    job.run_for(trial.random.uniform(0.1, 0.5))
    (path,) = wait_until(lambda: list(job.directory.glob("nodes/*.spool")))
    wait_until(lambda: len(_entries(path)) > 100)
    send([job.launcher], signal.SIGSTOP)
    send([*job.ours(), job.launcher], signal.SIGKILL)
    job.check_unharmed(launcher_killed=True)
    return job, path


def _entries(path):
    return list(spool.Reader(str(path)).entries())


def _check_nothing_is_invented(job, whole):
    """Every sample that is left was taken, at that time and under that name."""
    for path in job.directory.glob("nodes/*.h5"):
        record = hdf5.read(str(path))
        for name, raw in record.raw.items():
            original = whole.raw[name]
            times = original.time_s + whole.zero_s
            rows = np.searchsorted(times, raw.time_s + record.zero_s - 1e-6)
            columns = [original.instances.index(instance) for instance in raw.instances]
            assert np.array_equal(original.values[rows][:, columns], raw.values, equal_nan=True)


def _spoil(trial, change):

    job, path = _abandoned_record(trial)
    whole = SpoolFollower(spool.Reader(str(path))).record()
    victim = path if trial.random.random() < 0.9 else job.directory / "nodes/run"
    victim.write_bytes(change(victim.read_bytes()))
    outcome = job.check_report()
    assert outcome != "complete"
    _check_nothing_is_invented(job, whole)
    return outcome


def cut_spool(trial):
    return _spoil(trial, lambda data: data[: trial.random.randrange(len(data))])


def corrupt_spool(trial):
    def change(data):
        start, length = trial.random.randrange(len(data)), trial.random.choice([1, 8, 512, 4096])
        new = trial.random.choice([bytes(length), trial.random.randbytes(length), b""])
        return data[:start] + new + data[start + length :]

    return _spoil(trial, change)


def step_clock(trial):
    """The wall clock of the launcher and its descendants, and of no other process."""
    need("gcc")
    library = Path("clock.so").resolve()
    source = Path(__file__).with_name("clock.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    offset = Path("offset").resolve()
    offset.write_text("0")
    env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET_FILE": str(offset)}
    job = LocalJob(trial, env=env)
    job.reach_a_random_moment()
    step_s = trial.random.choice([-1, 1]) * trial.random.choice([60, 3600, 400 * 86400])
    Path("next").write_text(f"{step_s:+}\n")
    os.replace("next", offset)
    seen = subprocess.run(["date", "+%s"], env=env, capture_output=True, check=True).stdout
    assert abs(int(seen) - time.time() - step_s) < 30
    job.run_for(0.2)
    return job.check_untouched()


def suspend(trial):
    """All of it, as a scheduler does, or the job's process group, as Ctrl-Z does."""
    job = LocalJob(trial)
    job.reach_a_random_moment()
    spared = job.agents() if trial.random.random() < 0.3 else []
    for _ in range(2):  # again for what was forked meanwhile
        send([process for process in everything() if process not in spared], signal.SIGSTOP)
    time.sleep(trial.random.choice([0.1, 0.5, 1.5] * 3 + [11] * (not trial.quick)))
    send(everything(), signal.SIGCONT)
    job.run_for(0.1)
    return job.check_untouched()


def report_meanwhile(trial):
    """`remorapy report` while the job runs or ends must not cost any of the final result."""
    job = LocalJob(trial)
    job.run_for(0)
    early = subprocess.Popen([REMORAPY, "report", job.directory], stdout=subprocess.DEVNULL)
    time.sleep(trial.random.uniform(0, 0.6))
    job.check_unharmed()
    assert early.wait() == 0
    assert Output(job.directory).summary["complete"]
    assert "Incomplete" not in Output(job.directory).text
    return job.check_untouched()


def _sizes_until(job, done):
    job.run_for(0)
    monitor, sizes = [job.launcher, *job.agents()], []
    while not done() or len(sizes) < 4:
        sizes.append(sum(process.memory_info().rss for process in monitor))
        time.sleep(0.1)
    return sizes


def churn(trial):
    """Every other process is an orphan, which the launcher must reap and count."""
    count = 1000 if trial.quick else 10_000
    work = f"for i in $(seq {count // 2}); do (sleep 0 &); done; : >churned"
    job = LocalJob(trial, work)
    checks.flat(_sizes_until(job, Path("churned").exists))
    return job.check_untouched()


def many_at_once(trial):
    jobs = [
        LocalJob(trial, name=f"job{i}", flags=["-p", "1"]) for i in range(5 if trial.quick else 50)
    ]
    for job in jobs:
        job.run_for(0)
    for job in jobs:
        job.let_end()
    for job in jobs:
        job.check_unharmed()
    directories = sorted(Path("disk").iterdir())
    assert len(directories) == len(jobs)
    outcomes = set()
    for directory in directories:
        if not (directory / "remora_summary.html").exists():  # it timed out on a crowded machine
            assert remorapy("report", directory).returncode == 0
        script = Output(directory).summary["command"][-1]
        (job,) = [job for job in jobs if f">{job.pid_file};" in script]
        job.directory = directory
        assert Output(directory).summary["exit_code"] == (job.status if job.status >= 0 else None)
        outcomes.add(Output(directory).summary["complete"])
    assert len({job.directory for job in jobs}) == len(jobs)
    outcome = jobs[0].check_report()
    return outcome if all(outcomes) else "incomplete"


def a_week(trial):
    """As many samples as a week has, taken as fast as the agent can."""
    wanted = WEEK_SAMPLES // 50 if trial.quick else WEEK_SAMPLES
    job = LocalJob(trial, flags=["-p", "0.0005"], command=[sys.executable, "-Ic", _HURRIED])
    (path,) = wait_until(lambda: list(job.directory.glob("nodes/*.spool")))
    reader, samples = spool.Reader(str(path)), 0

    def has_enough():
        nonlocal samples
        samples += sum(entry[:2] == ["sample", "cpu"] for entry in reader.entries())
        return samples >= wanted

    checks.flat(_sizes_until(job, has_enough))
    outcome = job.check_untouched()
    assert Output(job.directory).node["samples"] >= wanted
    return outcome


# Each with its share of a long campaign.
KINDS = {
    kill_launcher: 50,
    kill_agent: 50,
    kill_helpers: 40,
    kill_all_of_ours: 50,
    fill_disk: 50,
    cut_spool: 40,
    corrupt_spool: 60,
    step_clock: 30,
    suspend: 30,
    report_meanwhile: 30,
    churn: 1,
    many_at_once: 0.2,
    a_week: 0.1,
}
