"""How much memory the job's processes hold together, as a lower and an upper bound.

Adding up resident sizes counts a shared page once for each process. The kernel's exact figure
(PSS) costs 9 ms a GB and blocks the process's mmap calls meanwhile. So pages that may be shared
count once until a measurement says more, and one is made only when it matters and is affordable.
"""

import time
from typing import NamedTuple

from remorapy.collect.files import Files, field, read_once
from remorapy.collect.processes.process import PAGE_BYTES, Process, read_stat

MIB = 1 << 20
_NEGLIGIBLE_BYTES = 32 * MIB
_TOLERANCE = 0.04
_MAX_MEASURED_BYTES = 8192 * MIB  # a larger process would be blocked for more than 70 ms
_COST_S_PER_BYTE = 0.009 / (1024 * MIB)
_COST_S_PER_PROCESS = 0.0002
_BUDGET_S = 1.0  # at most so much measuring at once,
_BUDGET_REFILL = 0.001  # and in the long run this share of one core
_STILL_MAPPING_BYTES = 64 * MIB
_HUGE_FAULT_BYTES = PAGE_BYTES * PAGE_BYTES // 8
_STILL = 0.001
_PAGING = {
    b"\npgfault ": PAGE_BYTES,
    b"\nnr_anon_pages ": PAGE_BYTES,
    b"\nnr_mapped ": PAGE_BYTES,
    b"\nthp_fault_alloc ": _HUGE_FAULT_BYTES,
}


class _Measured(NamedTuple):
    anon_repeat: int  # how many of its bytes other processes account for
    shared_repeat: int
    shared_bytes: int
    cpu_ns: int
    faults: int


class Footprint:
    def __init__(self) -> None:
        self.held_bytes = self.virtual_bytes = self.shared_bytes = self.swap_bytes = 0
        self.peak_bytes = 0
        self.changed = False

        self._files = Files()
        self._resident_bytes = 0  # with shared pages counted again and again
        self._doubt_bytes = 0  # how much more than `held_bytes` it may hold
        self._unmeasured_bytes = self._headroom_bytes = 0
        self._measured: dict[Process, _Measured] = {}
        self._released_bytes = 0  # the shares of those that ended since, now somebody else's
        self._others_bytes = 0  # the least that the rest of the node has held since
        self._budget_s, self._budget_at_s = _BUDGET_S, time.monotonic()

        self._upper_bytes = self._exit_upper_bytes = self._exit_base_bytes = self._most_exits = 0
        self._largest_bytes = self._mapped_bytes = 0
        self._still_mapping = self._was_one_process = False
        self._updates = 0
        self._dead_faults = 0
        self._paging = [0] * len(_PAGING)
        self._huge_faults = self._read_huge_faults()

    @property
    def peak_upper_bytes(self) -> int:
        """No more can have been held, as long as the kernel told of every process that ended."""
        exits = self._exit_upper_bytes
        if self._was_one_process:
            exits = min(exits, self._largest_bytes)
        elif self._largest_bytes:
            exits = min(exits, self._exit_base_bytes + self._most_exits * self._largest_bytes)
        return max(self.peak_bytes, self._upper_bytes, exits)

    def update(
        self, live: dict[int, Process], gone: list[Process], unseen: int, faults: int
    ) -> None:
        """`unseen` bounds the processes that came and went; `faults` is the job's total."""
        before_bytes, before_upper_bytes = self.held_bytes, self._ceiling_bytes()
        for process in gone:
            if (then := self._measured.pop(process, None)) and (
                then.anon_repeat or then.shared_repeat
            ):
                self._released_bytes += process.anon_bytes + process.shared_bytes
        if self.changed or gone:
            self._add_up(live)
        self._check_doubt(live)
        self.peak_bytes = max(self.peak_bytes, self.held_bytes)
        self._upper_bytes = max(self._upper_bytes, self._ceiling_bytes())
        if self.changed or gone:
            self._take_spikes(live, before_bytes, bool(gone))
        if gone or unseen:
            self._take_exits(live, gone, unseen, faults, before_upper_bytes)
        self._updates += 1
        if not self._updates % 4:  # the node's count, so the shorter the span the better
            self._huge_faults = self._read_huge_faults()
        self.changed = False

    def may_have_moved(self) -> bool:
        """False while the whole node has touched and freed next to nothing since the last True."""
        vmstat = b"\n" + (self._files.read("proc/vmstat") or b"")
        now = [field(vmstat, label) or 0 for label in _PAGING]
        moved = zip(_PAGING.values(), now, self._paging, strict=True)
        moved_bytes = sum(size * abs(count - before) for size, count, before in moved)
        if now[0] and moved_bytes < max(MIB, _STILL * self.held_bytes):
            return False
        self._paging = now
        return True

    def _ceiling_bytes(self) -> int:
        return self.held_bytes + self._doubt_bytes + self._headroom_bytes

    def _add_up(self, live: dict[int, Process]) -> None:
        anon = shared = sure_shared = most_shared = largest = 0
        resident = unmeasured = virtual = swap = headroom = 0
        for p in live.values():
            if then := self._measured.get(p):
                anon_repeat, shared_repeat = then.anon_repeat, then.shared_repeat
                # Shared pages that it has mapped since may be anybody's.
                known_shared = min(p.shared_bytes, then.shared_bytes)
            else:
                anon_repeat, shared_repeat, known_shared = p.inherited_bytes, 0, 0
                unmeasured += anon_repeat
            anon += max(0, p.anon_bytes - anon_repeat)
            sure_shared += max(0, known_shared - shared_repeat)
            shared += p.shared_bytes - known_shared
            most_shared = max(most_shared, p.shared_bytes)
            largest = max(largest, p.anon_bytes)
            resident += p.anon_bytes + p.shared_bytes
            virtual += p.virtual_bytes
            swap += p.swap_bytes
            headroom += p.headroom_bytes
        self.shared_bytes = max(sure_shared, most_shared)
        self.held_bytes = max(anon, largest) + self.shared_bytes
        self._unmeasured_bytes = max(0, anon + unmeasured + sure_shared + shared - self.held_bytes)
        self._resident_bytes, self._headroom_bytes = resident, headroom
        self.virtual_bytes, self.swap_bytes = virtual, swap

    def _node_bytes(self) -> int:
        meminfo = self._files.read("proc/meminfo") or b""
        labels = (b"\nAnonPages:", b"\nShmem:", b"\nHugetlb:")
        return 1024 * sum(field(meminfo, label) or 0 for label in labels)

    def _check_doubt(self, live: dict[int, Process]) -> None:
        self._doubt_bytes = self._resident_bytes - self.held_bytes
        matters = max(_NEGLIGIBLE_BYTES, _TOLERANCE * self.held_bytes)
        if self._doubt_bytes <= matters:
            return
        others_bytes = self._node_bytes() - self.held_bytes
        self._others_bytes = min(self._others_bytes, others_bytes)
        if self._measured:
            # Writing to a shared page copies it, which no process's size shows; the node's does.
            grown_bytes = others_bytes - self._others_bytes
            if grown_bytes > matters and self._copied_bytes() + self._released_bytes < matters:
                self._others_bytes, grown_bytes = others_bytes, 0  # somebody else's
            self._doubt_bytes = min(self._doubt_bytes, self._unmeasured_bytes + grown_bytes)
        self._doubt_bytes = max(0, min(self._doubt_bytes, others_bytes))
        if self._doubt_bytes > matters and self._measure(live):
            self._add_up(live)
            self._others_bytes = self._node_bytes() - self.held_bytes
            self._doubt_bytes = self._unmeasured_bytes

    def _copied_bytes(self) -> int:
        """At most: each copy is a page fault."""
        faults = 0
        for process, then in self._measured.items():
            if process.cpu_ns != then.cpu_ns and (stat := read_stat(process.pid)):
                faults += stat.faults - then.faults
        return faults * PAGE_BYTES

    def _measure(self, live: dict[int, Process]) -> bool:
        """All that may share are measured together, or their shares would not add up."""
        sharers = [p for p in live.values() if p.shared_bytes or p.stat.forked or p.has_children]
        sizes = [p.anon_bytes + p.shared_bytes + p.file_bytes for p in sharers]
        now = time.monotonic()
        refill_s = (now - self._budget_at_s) * _BUDGET_REFILL
        self._budget_s, self._budget_at_s = min(_BUDGET_S, self._budget_s + refill_s), now
        cost_s = sum(sizes) * _COST_S_PER_BYTE + len(sizes) * _COST_S_PER_PROCESS
        if cost_s > self._budget_s or max(sizes, default=0) > _MAX_MEASURED_BYTES:
            return False
        started_s = time.thread_time()
        shares = {p: _read_shares(p) for p in sharers}
        self._budget_s -= time.thread_time() - started_s
        if None in shares.values():  # one ended meanwhile, and the later ones got its share too
            lost = [p for p, share in shares.items() if share is None]
            if any(p.anon_bytes + p.shared_bytes > _NEGLIGIBLE_BYTES for p in lost):
                return False
        self._measured = {p: share for p, share in shares.items() if share}
        self._released_bytes = 0
        return True

    def _take_spikes(self, live: dict[int, Process], before_bytes: int, exits: bool) -> None:
        for p in live.values():
            if p.spike_bytes:
                # The others are taken to have held what they hold both before and after.
                others_bytes = 0 if exits else min(before_bytes, self.held_bytes)
                own_bytes = p.anon_bytes + p.shared_bytes
                others_bytes = max(0, others_bytes - own_bytes)
                self.peak_bytes = max(self.peak_bytes, p.spike_bytes + others_bytes)
                p.spike_bytes = 0
            self._mapped_bytes = max(self._mapped_bytes, p.file_peak_bytes)

    def _read_huge_faults(self) -> int:
        return field(self._files.read("proc/vmstat") or b"", b"thp_fault_alloc") or 0

    def _take_exits(
        self, live: dict[int, Process], gone: list[Process], unseen: int, faults: int, before: int
    ) -> None:
        """Whatever a process gained after we last saw it, it gained by page faults."""
        self._still_mapping |= any(p.file_growth_bytes > _STILL_MAPPING_BYTES for p in gone)
        self._dead_faults += sum(p.stat.faults for p in gone)
        new_faults = faults - sum(p.stat.faults for p in live.values()) - self._dead_faults
        if new_faults <= 0 and not gone:
            return
        self._dead_faults += max(0, new_faults)
        huge_before, self._huge_faults = self._huge_faults, self._read_huge_faults()
        gained = max(0, new_faults) * PAGE_BYTES
        gained += min(self._huge_faults - huge_before, max(0, new_faults)) * _HUGE_FAULT_BYTES
        base = self._ceiling_bytes()
        gone_bytes = min(before, sum(p.peak_bytes for p in gone))
        self._exit_upper_bytes = max(self._exit_upper_bytes, base + gone_bytes + gained)
        self._exit_base_bytes = max(self._exit_base_bytes, base)
        self._most_exits = max(self._most_exits, len(gone) + unseen)

    def take_reaped(self, largest_bytes: int, floor_bytes: int, one_process: bool) -> None:
        """The kernel's high-water mark of the largest process that has ended."""
        self._largest_bytes, self._was_one_process = largest_bytes, one_process
        own_bytes = largest_bytes - self._mapped_bytes
        if largest_bytes > floor_bytes:
            self._upper_bytes = max(self._upper_bytes, own_bytes)
            if not self._still_mapping:  # or the rise may be a mapped file
                self.peak_bytes = max(self.peak_bytes, own_bytes)


def _read_shares(process: Process) -> _Measured | None:
    stat = read_stat(process.pid)
    rollup = read_once(f"/proc/{process.pid}/smaps_rollup") or b""
    pss, anon, shmem, anonymous, huge = (
        field(rollup, b"\n%s:" % label)
        for label in (b"Pss", b"Pss_Anon", b"Pss_Shmem", b"Anonymous", b"Private_Hugetlb")
    )
    if not stat or pss is None or anonymous is None:
        return None
    if anon is None or shmem is None:  # before Linux 5.3
        own = max(0, pss - process.file_bytes // 1024)
        anon = min(own, anonymous)
        shmem = own - anon
    shared_repeat = max(0, process.shared_bytes - 1024 * (shmem + (huge or 0)))
    return _Measured(
        1024 * (anonymous - anon), shared_repeat, process.shared_bytes, process.cpu_ns, stat.faults
    )
