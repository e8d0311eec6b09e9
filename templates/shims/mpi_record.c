/* The record of a process: a file in the node's memory, which outlives it. See mpi_table.py. */

static word *record;
#define ADD(position, amount) __atomic_fetch_add(&record[position], amount, __ATOMIC_RELAXED)
#define SET(position, value) __atomic_store_n(&record[position], value, __ATOMIC_RELEASE)
#define UNDER_WAY(timer) ((timer) & ((1 << TIMER_BITS) - 1))

static __thread __attribute__((tls_model("initial-exec"))) struct {
    void *frame; /* of the call that is being timed */
    int index, began_mpi;
} thread;

static word now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (time.tv_sec * (word)1000000000 + time.tv_nsec) / TICK_NS;
}

/* The launcher's variables tell the rank: each MPI has its own value for MPI_COMM_WORLD. */
static word first_number(const char *const *names) {
    const char *text = NULL;
    while (*names && !(text = getenv(*names++))) {}
    word number = 0;
    while (text && *text >= '0' && *text <= '9') number = 10 * number + *text++ - '0';
    return (uint32_t)number;
}

extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *)
    __attribute__((weak, visibility("default")));

static void leave_to_parent(void) {
    if (record) munmap(record, WORDS * sizeof(word));
    record = NULL;
}

/* The mapping holds the lock by which the agent knows that we live, so no descriptor stays open. */
static word *map_file(int folder) {
    char name[64];
    snprintf(name, sizeof name, "%d-%lu", getpid(), now());
    int fd = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return NULL;
    void *words = MAP_FAILED;
    /* Space is taken now: on a full /dev/shm, touching a page later would be SIGBUS. */
    if (!flock(fd, LOCK_EX) && !posix_fallocate(fd, 0, WORDS * sizeof(word)))
        words = mmap(NULL, WORDS * sizeof(word), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (words == MAP_FAILED) unlinkat(folder, name, 0);
    close(fd);
    return words == MAP_FAILED ? NULL : words;
}

/* A PMPI tool that comes before us keeps the calls that it takes from us. */
static int is_bypassed(void) {
    static const char *const names[] = {EXPORTED, NULL};
    word ours = find_object(&record, 0).low;
    for (const char *const *name = names; *name; name++)
        if (find_object(dlsym(RTLD_DEFAULT, *name), 0).low != ours) return 1;
    return 0;
}

static void begin_record(void) {
    const char *run = getenv("REMORA_RUN");
    struct utsname node;
    struct rlimit most; /* a larger file would be SIGXFSZ */
    if (!run || !__register_atfork || uname(&node) || getrlimit(RLIMIT_FSIZE, &most) ||
        most.rlim_cur < WORDS * sizeof(word))
        return;
    char path[256];
    snprintf(path, sizeof path, "/dev/shm/remora_%s_%s.mpi", run, node.nodename);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) return;
    int agent_lives = flock(folder, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
    if (agent_lives && !__register_atfork(NULL, NULL, leave_to_parent, NULL))
        record = map_file(folder);
    close(folder);
    if (!record) return;
    redirect_mpi_4();
    thread.began_mpi = 1;
    SET(RANK, first_number((const char *[]){RANK_VARIABLES, NULL}));
    SET(RANKS, first_number((const char *[]){RANKS_VARIABLES, NULL}));
    SET(BYPASSED, is_bypassed());
    SET(BEGAN, now());
}

/* A step of 1 starts a function's timer, and -1 stops it. INSIDE runs while any thread's does. */
static void clock_call(int step) {
    word time = now(), change = -step * (time << TIMER_BITS), old = record[INSIDE];
    SET(LATEST, time);
    ADD(TIMES + thread.index, change + step);
    while (!__atomic_compare_exchange_n(&record[INSIDE], &old,
                                        old + step + (UNDER_WAY(old) == (step < 0) ? change : 0), 0,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

static void leave_call(void) {
    if (record && thread.frame) clock_call(-1);
    thread.frame = NULL;
}

static void enter_call(int index, void *frame) {
    leave_call(); /* an exception or a longjmp may have left one open */
    thread.frame = frame, thread.index = index;
    if (!thread.began_mpi) SET(THREADED, 1);
    ADD(CALLS + index, 1);
    clock_call(1);
}

static void add_bytes(int index, int kind, word bytes) {
    int bits = bytes ? 64 - __builtin_clzll(bytes) : 0;
    ADD(BYTES + index, bytes);
    ADD(SIZES + kind * SIZE_CLASSES + (bits < SIZE_CLASSES ? bits : SIZE_CLASSES - 1), 1);
}
