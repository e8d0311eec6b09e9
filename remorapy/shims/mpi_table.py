"""The MPI functions that are timed, and the record in which the shim counts them."""

from typing import NamedTuple

# A row has names, the number of their arguments in C, and where to find the size of the data.
# Arguments are numbered from 1, and only those that MPI never ignores are named:
#   count, type   so many elements (1 without `count`)
#   own           or: this rank's entry of an array of counts
#   each, all     or: a count for each rank of `comm`; an array of counts to sum
#   peer          a rank; if it is negative, as MPI_PROC_NULL is, no data moves
#   root_*        what to use in their place on the rank that is `peer`
#   strings       how many arguments are strings, to which Fortran adds a length
_TABLE = {
    "point-to-point": """
        Send Bsend Ssend Rsend                        6 count=2 type=3 peer=4
        Isend Ibsend Issend Irsend                    7 count=2 type=3 peer=4
        Sendrecv Isendrecv                           12 count=2 type=3 peer=4
        Sendrecv_replace Isendrecv_replace            9 count=2 type=3 peer=4
        Recv Irecv                                    7
        Mrecv Imrecv Iprobe Mprobe                    5
        Probe                                         4
        Improbe                                       6
        Start                                         1
        Startall                                      2""",
    "wait": """
        Wait                                          2
        Waitall Test Request_get_status               3
        Waitany Testall                               4
        Waitsome Testany Testsome                     5""",
    # Each of these also has its nonblocking form, with one more argument.
    "collective": """
        Barrier                1
        Bcast                  5 count=2 type=3 peer=4 comm=5
        Reduce                 7 count=3 type=4 peer=6 comm=7
        Allreduce Scan Exscan  6 count=3 type=4
        Reduce_scatter_block   6 count=3 type=4
        Reduce_scatter         6 own=3 type=4 comm=6
        Gather                 8 count=2 type=3 peer=7 comm=8 root_count=5 root_type=6
        Gatherv                9 count=2 type=3 peer=8 comm=9 root_own=5 root_type=7
        Scatter                8 count=5 type=6 peer=7 comm=8 root_count=2 root_type=3
        Scatterv               9 count=6 type=7 peer=8 comm=9 root_own=2 root_type=4
        Allgather              7 count=5 type=6
        Allgatherv             8 own=5 type=7 comm=8
        Alltoall               7 each=5 type=6 comm=7
        Alltoallv              9 all=6 type=8 comm=9
        Alltoallw Neighbor_alltoallv Neighbor_alltoallw  9
        Neighbor_allgather Neighbor_alltoall             7
        Neighbor_allgatherv                              8""",
    "communicator": """
        Comm_dup                                      2
        Comm_create Cart_sub                          3
        Comm_split Comm_create_group                  4
        Comm_split_type                               5
        Cart_create Intercomm_create                  6""",
    "one-sided": """
        Put Get                                       8 count=2 type=3 peer=4
        Rput Rget Accumulate                          9 count=2 type=3 peer=4
        Raccumulate                                  10 count=2 type=3 peer=4
        Get_accumulate                               12 count=5 type=6 peer=7
        Rget_accumulate                              13 count=5 type=6 peer=7
        Fetch_and_op                                  7 type=3 peer=4
        Compare_and_swap                              7 type=4 peer=5
        Win_create Win_allocate Win_allocate_shared   6
        Win_lock                                      4
        Win_start Win_post Win_create_dynamic         3
        Win_fence Win_unlock Win_lock_all Win_test    2
        Win_flush Win_flush_local                     2
        Win_complete Win_wait Win_unlock_all Win_free 1
        Win_flush_all Win_flush_local_all Win_sync    1""",
    "file": """
        File_read File_write File_iread File_iwrite                       5 count=3 type=4
        File_read_all File_write_all File_iread_all File_iwrite_all       5 count=3 type=4
        File_read_shared File_write_shared                                5 count=3 type=4
        File_iread_shared File_iwrite_shared                              5 count=3 type=4
        File_read_ordered File_write_ordered                              5 count=3 type=4
        File_read_at File_write_at File_iread_at File_iwrite_at           6 count=4 type=5
        File_read_at_all File_write_at_all                                6 count=4 type=5
        File_iread_at_all File_iwrite_at_all                              6 count=4 type=5
        File_read_all_begin File_write_all_begin                          4 count=3 type=4
        File_read_ordered_begin File_write_ordered_begin                  4 count=3 type=4
        File_read_at_all_begin File_write_at_all_begin                    5 count=4 type=5
        File_read_all_end File_write_all_end                              3
        File_read_ordered_end File_write_ordered_end                      3
        File_read_at_all_end File_write_at_all_end                        3
        File_open                                                         5 strings=1
        File_set_view                                                     6 strings=1
        File_seek File_seek_shared                                        3
        File_set_size File_preallocate                                    2
        File_sync File_close                                              1""",
}
KINDS = tuple(_TABLE)


class Function(NamedTuple):
    name: str
    kind: str
    arguments: int
    roles: dict[str, int]

    @property
    def is_mpi_4(self) -> bool:
        return self.name.startswith("MPI_Isendrecv")


def _functions() -> list[Function]:
    found = []
    for kind, rows in _TABLE.items():
        for words in map(str.split, rows.strip().splitlines()):
            roles = {w.partition("=")[0]: int(w.partition("=")[2]) for w in words if "=" in w}
            *names, arguments = words[: len(words) - len(roles)]
            for name in names:
                found.append(Function(f"MPI_{name}", kind, int(arguments), roles))
                if kind == "collective":
                    found.append(Function(f"MPI_I{name.lower()}", kind, int(arguments) + 1, roles))
    return found


FUNCTIONS = _functions()

# A record is an array of 64-bit words. These are the positions in it.
BEGAN, LATEST, ENDED, RANK, RANKS, THREADED, BYPASSED, INSIDE, CALLS = range(9)
TIMES, BYTES, UNSIZED, SIZES = (CALLS + n * len(FUNCTIONS) for n in range(1, 5))
SIZE_CLASSES = 40  # of each kind. Class n is for sizes of n bits: 0, 1, 2 to 3, 4 to 7...
WORDS = SIZES + SIZE_CLASSES * len(KINDS)

# A timer is one word, so that it is right whenever it is read and however the process ends. Its
# low bits count the calls under way. Its high bits hold their ends less their starts, in ticks.
TICK_NS = 64
TIMER_BITS = 16
