"""Linux perf as a program: whether it works here, its events, and how it is started."""

import os
import resource
import shutil
import signal
import subprocess

from remorapy import linux
from remorapy.collect.collector import Unavailable
from remorapy.collect.files import integer, read_once
from remorapy.record.run import MARKER, MONITOR

CLOCK = "cpu_ns"

# A CPU has few counters, so groups take turns and each counts for a different part of the time.
# Each therefore counts instructions too, by which its other events are divided.
_GROUPS = (
    {"cycles": "cycles", "branch-misses": "branch_misses"},
    {"L1-dcache-loads": "l1_loads", "L1-dcache-load-misses": "l1_misses"},
    {"LLC-loads": "llc_loads", "LLC-load-misses": "llc_misses"},
    {"dTLB-load-misses": "dtlb_misses", "iTLB-load-misses": "itlb_misses"},
)
_COUNTER_SLOWDOWN = 6  # twelve counters then take twice the samples of the clock
_ASK_S = 8.0
_MOST_DATA_BYTES = 1 << 30

Groups = list[dict[str, str]]  # our name for each of perf's events; instructions come first


def start(arguments: list[str], stdin: int, stdout: int, stderr: int) -> "subprocess.Popen[bytes]":
    """The kernel kills it when the calling thread ends, however that comes about."""
    agent = os.getpid()

    def tether() -> None:
        linux.signal_on_parent_death(signal.SIGKILL)
        if os.getppid() != agent:
            os._exit(1)
        # At the time limit all get TERM. `perf record` handles it; `perf script` must read on.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # Symbol tables are held within the job's memory limit.
        most = resource.getrlimit(resource.RLIMIT_DATA)[0]
        if not 0 <= most <= _MOST_DATA_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_DATA_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")

    # No home, config file or debuginfod server: perf has nowhere to cache to or fetch from.
    environment = {k: os.environ[k] for k in ("PATH", "LD_LIBRARY_PATH") if k in os.environ}
    environment |= {"PERF_CONFIG": os.devnull, "DEBUGINFOD_URLS": "", MARKER: MONITOR}
    return subprocess.Popen(
        ["perf", "--buildid-dir", os.devnull, *arguments],
        env=environment,
        preexec_fn=tether,  # safe beside threads, since it takes no lock
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
    )


def complaint(said: bytes) -> str:
    """The first line of perf's that says something."""
    lines = (line.strip() for line in said.decode(errors="replace").splitlines())
    telling = (line for line in lines if line and line[0] != "[" and line[-1] != ":")
    return f"perf says: {next(telling, 'nothing')[:120]}"


def countable_groups() -> Groups:
    """The hardware events that count here. Raises `Unavailable` if not even the clock does."""
    if not shutil.which("perf"):
        raise Unavailable("perf is not on the PATH", present=True, remedy="install Linux perf")
    counted, said = _count(["cpu-clock", "instructions", "cycles"])
    if "cpu-clock" not in counted:
        level = integer(read_once("/proc/sys/kernel/perf_event_paranoid")) or 0
        if level > 2 and os.geteuid():
            reason = f"kernel.perf_event_paranoid is {level}, and perf needs 2 or less"
            raise Unavailable(reason, present=True, remedy="set kernel.perf_event_paranoid to 2")
        raise Unavailable(complaint(said), present=True)
    if not {"instructions", "cycles"} <= counted:
        return []
    for group in _GROUPS:  # one at a time: an event that perf doesn't know fails the whole call
        counted |= _count(list(group))[0]
    kept = ({event: name for event, name in g.items() if event in counted} for g in _GROUPS)
    return [{"instructions": f"instructions_{n}"} | g for n, g in enumerate(kept) if g]


def _count(events: list[str]) -> tuple[set[str], bytes]:
    """Those that `perf stat` takes, and what it said. "<not counted>" just had no turn."""
    arguments = ["stat", "-x,", "-e", ",".join(f"{event}:u" for event in events), "/bin/true"]
    with start(arguments, subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT) as perf:
        try:
            said = perf.communicate(timeout=_ASK_S)[0]
        except subprocess.TimeoutExpired:
            perf.kill()
            raise Unavailable("perf does not answer", present=True) from None
    rows = (line.split(",") for line in said.decode(errors="replace").splitlines())
    names = {row[2].partition(":")[0] for row in rows if row[2:] and row[0] != "<not supported>"}
    return names & set(events), said


def event_options(groups: Groups, rate_hz: int) -> list[str]:
    """User space only, which is what an ordinary user may sample."""
    options = ["-e", f"cpu-clock/name={CLOCK},freq={rate_hz}/u"]
    for group in groups:
        terms = f"freq={rate_hz // _COUNTER_SLOWDOWN}"
        events = ",".join(f"{event}/name={name},{terms}/u" for event, name in group.items())
        options += ["-e", f"{{{events}}}"]
    return options
