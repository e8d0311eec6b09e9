"""One process, read as cheaply as what it did allows.

Its CPU clock costs one system call and no parsing, and a process whose clock stands still has not
changed. For one that ran, short files are compared with their last contents before any is parsed.
"""

import os
from typing import NamedTuple

from remorapy.collect.files import field, format_cpus, read_once

TICK_NS = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "RANK")
# mpirun starts these with srun, which numbers them like ranks.
_MPI_DAEMONS = (b"orted", b"prted", b"hydra_pmi_proxy", b"pmi_proxy", b"hydra_bstrap_pr")

# Memory is touched at a few GB/s, so less CPU time than this hides no spike of note.
_SPIKE_NS = 10_000_000
_FORKED_WITHOUT_EXEC = 0x40
_SIGCHLD_BIT = 1 << 16
_MAX_THREADS_READ = 512
_MEMORY_LABELS = b"RssAnon: RssShmem: RssFile: VmHWM: VmSize: VmSwap: HugetlbPages:".split()


class Stat(NamedTuple):
    pid: int
    name: bytes
    parent: int
    started_ticks: int
    forked: bool  # and has not called exec: it may share pages with its parent
    faults: int
    children_faults: int
    children_cpu_ns: int
    ignores_children: bool  # the kernel then discards their accounts
    zombie: bool


def parse_stat(data: bytes) -> Stat:
    head, _, tail = data.rpartition(b")")  # the name may hold spaces and parentheses
    pid, _, name = head.partition(b" (")
    f = tail.split(None, 32)
    return Stat(
        int(pid),
        name,
        int(f[1]),
        int(f[19]),
        bool(int(f[6]) & _FORKED_WITHOUT_EXEC),
        int(f[7]) + int(f[9]),
        int(f[8]) + int(f[10]),
        (int(f[13]) + int(f[14])) * TICK_NS,
        bool(int(f[30]) & _SIGCHLD_BIT),
        f[0] == b"Z",
    )


def read_stat(pid: int) -> Stat | None:
    data = read_once(f"/proc/{pid}/stat")
    return parse_stat(data) if data else None


def parse_io(data: bytes) -> list[int]:
    """rchar, wchar, syscr, syscw, read_bytes and write_bytes: reaped children included."""
    return [int(word) for word in data.split()[1:12:2]]


def read_environment(pid: int) -> bytes:
    """For `variable`."""
    return b"\0" + (read_once(f"/proc/{pid}/environ") or b"")


def variable(environment: bytes, name: str) -> str | None:
    _, found, rest = environment.partition(b"\0%s=" % name.encode())
    return rest.partition(b"\0")[0].decode(errors="replace") if found else None


def cpu_clock(pid: int) -> int:
    """The id that clock_getcpuclockid(3) gives for a process: all its threads, in nanoseconds."""
    return (~pid << 3) | 2


def host_key() -> str:
    """Equal for two processes exactly if a PID means the same to both."""
    boot = (read_once("/proc/sys/kernel/random/boot_id") or b"").decode().strip()
    return f"{boot} {os.uname().nodename} {os.stat('/proc/self/ns/pid').st_ino}"


class Process:
    """Methods raise ProcessLookupError or FileNotFoundError once it is gone."""

    def __init__(self, stat: Stat, keep_open: bool) -> None:
        self.pid = stat.pid
        self.stat = stat
        self.clock = cpu_clock(stat.pid)
        self.rank: int | None = None
        self.has_children = False
        self.cpu_ns = 0
        self.io = [0] * 6
        self.own_io: list[int] | None = None  # before it reaped a child, whose I/O the kernel adds
        self.earlier: tuple[int, ...] = (0, 0, 0)  # CPU, read and written before we attached
        self.threads = 1
        self.cpus = ""
        self.waiting: float | None = None  # the share of its runnable time spent without a CPU
        self.next_detail = 0  # the sample at which `read_detail` is due
        self.first_sample = 0

        self.anon_bytes = self.shared_bytes = self.virtual_bytes = self.swap_bytes = 0
        self.file_bytes = self.file_peak_bytes = self.file_growth_bytes = 0
        self.high_water_bytes = 0
        self.headroom_bytes = 0  # how far it is below its high-water mark
        self.spike_bytes = 0  # what it held at an unseen moment since the last sample
        self.peak_bytes = 0
        self.inherited_bytes = 0  # of its anonymous pages, those that others may hold too

        self._fds: dict[str, int] | None = {} if keep_open else None
        # For a quick look at whether `read_io` and `read_memory` would find anything new.
        self.io_fd, self.io_text, self.statm_fd, self.statm_text = -1, b"", -1, b""
        self.status_due_ns = 0
        self._memory_lines = b""
        self._detail_cpu_ns = -_SPIKE_NS

    def close(self) -> None:
        for fd in (self._fds or {}).values():
            os.close(fd)
        self._fds = None

    def _read(self, name: str) -> bytes:
        fds = self._fds
        if fds and name in fds:
            return os.pread(fds[name], 8192, 0)
        fd = os.open(f"/proc/{self.pid}/{name}", os.O_RDONLY)
        try:
            return os.pread(fd, 8192, 0)
        finally:
            if fds is None:
                os.close(fd)
            else:
                fds[name] = fd

    def read_stat(self) -> None:
        stat = parse_stat(self._read("stat"))
        if stat.started_ticks != self.stat.started_ticks:
            raise ProcessLookupError  # the PID now names another process
        before, self.stat = self.stat, stat
        if (stat.name, stat.forked) != (before.name, before.forked):
            self.read_rank(read_environment(self.pid))
        if self.inherited_bytes and not stat.forked:
            self.inherited_bytes, self._memory_lines = 0, b""

    def read_rank(self, environment: bytes) -> None:
        names = RANK_VARIABLES + ("SLURM_PROCID",) * (b"\0SLURM_STEP_ID=" in environment)
        values = (variable(environment, name) or "" for name in names)
        rank = next((v for v in values if v.isascii() and v.isdigit() and len(v) < 10), None)
        if self.stat.name in _MPI_DAEMONS:
            self.rank = None
        elif rank:
            self.rank = int(rank)

    def read_io(self) -> bool:
        """Whether it changed."""
        try:
            data = self._read("io")
        except PermissionError:  # setuid, non-dumpable or a zombie
            return False
        except FileNotFoundError:  # a kernel without I/O accounting; the clock tells if it is gone
            return False
        self.io_fd = self._fds["io"] if self._fds else -1
        if data == self.io_text:
            return False
        self.io_text, self.io = data, parse_io(data)
        if not self.stat.children_faults:
            self.own_io = self.io
        return True

    def read_memory(self, cpu_ns: int, always: bool) -> bool:
        """Whether it changed."""
        if always or cpu_ns >= self.status_due_ns:
            self.statm_text = b""
        else:
            statm = self._read("statm")
            self.statm_fd = self._fds["statm"] if self._fds else -1
            if statm == self.statm_text:
                return False
            self.statm_text = statm
        self.status_due_ns = cpu_ns + _SPIKE_NS
        status = self._read("status")
        self.threads = max(self.threads, field(status, b"Threads:") or 1)
        start = status.find(b"\nVmSize:")  # a zombie has no such lines
        lines = status[start : status.find(b"\nThreads:")] if start > 0 else b""
        if lines == self._memory_lines:
            self.file_growth_bytes = 0
            return False
        self._memory_lines = lines
        self._take_memory(lines.split())
        return True

    def _take_memory(self, words: list[bytes]) -> None:
        """The lines of interest all read "Label: number kB"."""
        kib = dict(zip(words[::3], words[1::3], strict=False)).get
        anon, shmem, file, high_water, self.virtual_bytes, self.swap_bytes, huge = [
            1024 * int(kib(label, 0)) for label in _MEMORY_LABELS
        ]
        self.anon_bytes, self.shared_bytes = anon, shmem + huge
        if not high_water:
            return
        # Mapped files are page cache, which is not the job's memory; the high-water mark has them.
        self.file_growth_bytes, self.file_bytes = file - self.file_bytes, file
        self.file_peak_bytes = max(self.file_peak_bytes, file)
        self.headroom_bytes = max(0, high_water - self.file_peak_bytes - anon - shmem)
        if high_water > self.high_water_bytes:
            self.spike_bytes = anon + shmem + huge + self.headroom_bytes
        self.high_water_bytes = high_water
        self.peak_bytes = max(self.peak_bytes, self.spike_bytes, anon + shmem + huge)

    def read_detail(self) -> None:
        """What changes seldom. Threads are pinned one by one, so a busy process's are all read."""
        busy = self.cpu_ns - self._detail_cpu_ns > 5 * _SPIKE_NS
        if not busy:
            self.cpus = self.cpus or format_cpus(os.sched_getaffinity(self.pid))
            return
        self._detail_cpu_ns = self.cpu_ns
        cpus: set[int] = set()
        running_ns = waiting_ns = 0
        for thread in os.listdir(f"/proc/{self.pid}/task")[:_MAX_THREADS_READ]:
            times = (read_once(f"/proc/{self.pid}/task/{thread}/schedstat") or b"0 0").split()
            running_ns += int(times[0])
            waiting_ns += int(times[1])
            try:
                # A helper thread that sleeps, as MPI's do, may be free while the work is pinned.
                if int(thread) == self.pid or int(times[0]) * 1000 > self.cpu_ns:
                    cpus |= os.sched_getaffinity(int(thread))
            except ProcessLookupError:
                continue
        self.cpus = format_cpus(cpus) or self.cpus
        if running_ns:
            self.waiting = round(waiting_ns / (running_ns + waiting_ns), 3)

    def account(self) -> list[int]:
        """In the order of `ACCOUNT`."""
        stat = self.stat
        return [self.cpu_ns + stat.children_cpu_ns, stat.faults + stat.children_faults, *self.io]
