"""Faults in batch jobs on the test cluster. Only processes of that cluster are signalled."""

import os
import shlex
import signal
import time

import psutil

from faults import checks
from faults.local_job import send
from rigs.cluster import Cluster
from rigs.running import Output, wait_until

_NODES = ("n1", "n2")
_RANK = """\
    #!/bin/sh
    : >up.$SLURM_PROCID
    until [ -e go ]; do sleep 0.05; done
    [ -e grow ] && [ $SLURM_PROCID = $(cat grow) ] && exec python3 -Sc 'b"x" * (900 << 20)'
    echo rank $SLURM_PROCID
    exit $1
"""


def _processes(cluster, node):
    """All of that node, its init first."""
    init = (cluster.top / f"cluster/hosts/{node}/pid").read_text().split()[0]
    namespace = os.readlink(f"/proc/{init}/ns/pid")
    found = checks.living(lambda p: os.readlink(f"/proc/{p.pid}/ns/pid") == namespace)
    return sorted(found, key=lambda process: process.pid != int(init))


class BatchJob:
    """Its script waits at the end, so that Slurm does not clear up for us."""

    def __init__(self, trial, line="remorapy {flags} srun", tasks=2, options=(), cluster=None):
        self.cluster = cluster = cluster or trial.cluster()
        self.random, self.tasks, self.nodes = trial.random, tasks, list(_NODES)
        self.status = self.random.choice([0, 3])
        cluster.fresh_directory()
        cluster.write("rank", _RANK)
        line = line.format(flags=shlex.join(["-p", "0.1", "-o", "out", *trial.flags]))
        script = f"""
            : >began; {line} ./rank {self.status} >>stdout 2>>stderr
            echo $? >status; until [ -e checked ]; do sleep 0.05; done
        """
        self.began_s = time.monotonic()
        self.id = cluster.submit(script, "-wn[1-2]", f"-n{tasks}", "--mem=500M", *options)
        self.folder = cluster.cwd

    def read(self, name):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def ours(self, last_word=None, nodes=None):
        def is_ours(process):
            words = process.cmdline()
            ours = process.environ().get("REMORA_RUN") == "monitor"
            ours = ours or any(word.endswith("remorapy-python") for word in words)
            return ours and last_word in (None, *words[-1:])

        here = {p.pid for node in nodes or self.nodes for p in _processes(self.cluster, node)}
        return checks.living(lambda process: process.pid in here and is_ours(process))

    def run_for(self, seconds):
        wait_until(lambda: len(list(self.folder.glob("up.*"))) == self.tasks)
        time.sleep(seconds)

    def let_end(self):
        (self.folder / "go").touch()

    def reach_a_random_moment(self):
        stage = self.random.choice(["start", "run", "run", "end"])
        wait_until((self.folder / "began").exists)
        if stage != "start":
            self.run_for(0)
        if stage == "end":
            self.let_end()
        time.sleep(self.random.uniform(0, 0.6))

    def check_unharmed(self, launcher_killed=False):
        self.let_end()
        status = int(wait_until(lambda: self.read("status")))
        assert status in (self.status, 137 if launcher_killed else self.status), self.read("stderr")
        checks.nothing_stays(self.ours)
        if not launcher_killed or list(self.folder.glob("up.*")):
            wanted = [f"rank {rank}" for rank in range(self.tasks)]
            wait_until(lambda: sorted(self.read("stdout").splitlines()) == wanted, 20)
        ours = [line for line in self.read("stderr").splitlines() if not line.startswith("srun: ")]
        checks.only_our_lines("\n".join(ours), [])

    def wait(self):
        (self.folder / "checked").touch()
        self.cluster.wait(self.id)

    def check_report(self, status):
        if not (self.folder / "out").exists():
            return "no record"
        done = self.cluster.run("remorapy", "report", "out")
        longest_s = time.monotonic() - self.began_s
        return checks.valid_report(self.folder / "out", done, status, longest_s)

    def kill_and_check(self, victims, launcher_killed=False):
        hit = send(victims, signal.SIGKILL)
        self.check_unharmed(launcher_killed)
        self.wait()
        outcome = self.check_report(self.status)
        return outcome if hit else "no victim"

    def check_summary_was_left(self, causes):
        """Without help from `remorapy report`."""
        self.wait()
        checks.nothing_stays(self.ours)
        summary = Output(self.folder / "out").summary
        assert summary["cause"] in causes, Output(self.folder / "out").text
        assert all(node["samples"] for node in summary["nodes"].values())
        return self.check_report(None)


def _is_srun(process):
    try:
        return process.name() == "srun"
    except psutil.NoSuchProcess:
        return False


def slurm_kill_launcher(trial):
    job = BatchJob(trial)
    job.reach_a_random_moment()
    oldest = sorted(job.ours(str(job.status)), key=lambda p: (p.create_time(), p.pid))[:1]
    return job.kill_and_check(oldest, launcher_killed=True)


def slurm_kill_agent(trial):
    job = BatchJob(trial)
    job.reach_a_random_moment()
    nodes = trial.random.sample(_NODES, trial.random.choice([1, 2]))
    return job.kill_and_check([p for p in job.ours("_agent", nodes) if not _is_srun(p)])


def slurm_kill_srun(trial):
    """Ours, which holds the agents or the ranks that aggregate."""
    job = BatchJob(trial)
    job.reach_a_random_moment()
    return job.kill_and_check([process for process in job.ours() if _is_srun(process)][:1])


def slurm_kill_node(trial):
    """The job's own tasks are on the other node, so it can end as it would have."""
    cluster = Cluster(len(_NODES))
    try:
        line = "remorapy {flags} srun -N1 -n1 -wn1"
        job = BatchJob(trial, line, options=["--no-kill"], cluster=cluster)
        job.tasks = 1
        job.run_for(trial.random.uniform(0, 0.5))
        if trial.random.random() < 0.3:
            job.let_end()
            time.sleep(trial.random.uniform(0, 0.6))
        send(_processes(cluster, job.nodes.pop())[:1], signal.SIGKILL)
        job.check_unharmed()
        assert "REMORAPY SUMMARY" in job.read("stderr"), job.read("stderr")
        return job.check_report(job.status)
    finally:
        cluster.close()


def slurm_suspend(trial):
    job = BatchJob(trial)
    job.run_for(trial.random.uniform(0, 0.5))
    job.cluster.root("login", "scontrol", "suspend", job.id)
    time.sleep(trial.random.uniform(2, 3))  # Slurm sends TSTP, and STOP two seconds later
    job.cluster.root("login", "scontrol", "resume", job.id)
    job.check_unharmed()
    assert "remorapy: " not in job.read("stderr"), job.read("stderr")
    job.wait()
    assert job.check_report(job.status) == "complete"
    return "complete"


def _cancel(job):
    job.run_for(job.random.uniform(0, 0.5))
    job.cluster.run("scancel", job.id)
    job.cluster.wait(job.id)
    return job.check_summary_was_left(["cancelled"])


def slurm_cancel(trial):
    return _cancel(BatchJob(trial, trial.random.choice(["", "exec "]) + "remorapy {flags} srun"))


def ranks_cancel(trial):
    """The wrapper inside srun, as in the next two."""
    return _cancel(BatchJob(trial, "srun remorapy {flags}", tasks=4))


def ranks_kill_agent(trial):
    job = BatchJob(trial, "srun remorapy {flags}", tasks=4)
    job.run_for(trial.random.uniform(0, 0.5))
    ours = job.ours(str(job.status), [trial.random.choice(_NODES)])
    agents = [p for p in ours if p.ppid() in {launcher.pid for launcher in ours}]
    outcome = job.kill_and_check(agents)
    assert job.read("stderr").count("REMORAPY SUMMARY") == 1, job.read("stderr")
    return outcome


def ranks_out_of_memory(trial):
    job = BatchJob(trial, "srun remorapy {flags}", tasks=4)
    job.run_for(trial.random.uniform(0, 0.5))
    (job.folder / "grow").write_text(str(trial.random.randrange(job.tasks)))
    job.let_end()
    assert int(wait_until(lambda: job.read("status")))
    assert job.read("stderr").count("REMORAPY SUMMARY") == 1, job.read("stderr")
    return job.check_summary_was_left(["out of memory", "probably out of memory"])


# Each with its share of a long campaign.
KINDS = {
    slurm_kill_launcher: 10,
    slurm_kill_agent: 10,
    slurm_kill_srun: 10,
    slurm_kill_node: 3,
    slurm_suspend: 3,
    slurm_cancel: 6,
    ranks_cancel: 6,
    ranks_kill_agent: 4,
    ranks_out_of_memory: 4,
}
