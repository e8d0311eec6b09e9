/* How records leave the process: in numbered files in the node's memory, which the agent's worker
 * reads and removes. remorapy/collect/trace/format.py has the same layout. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

enum { KERNEL, COPY, MEMSET };
enum { CUDA, NAME, DEVICE, PROBLEM, LOST, ALIVE, EXIT, PUSH, POP, START, END };
enum { MOST_OPERATIONS = 1 << 14, NOTE_BYTES = 1 << 19, MOST_TEXT = 1 << 14, MOST_UNREAD = 64 };

struct operation {
    uint64_t start, end, subject; /* the hash of a kernel's name, or bytes */
    uint32_t stream, blocks;
    uint16_t threads, device;
    uint8_t kind, direction, source, target;
};

struct note { /* its text follows */
    uint32_t kind, length;
    uint64_t time, id;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of `out`; never held in a CUPTI call */
static struct {
    enum { UNTRIED, OPEN, CLOSED } state;
    char prefix[400];
    uint64_t chunks, lost, operation_count, note_bytes;
} out;
static struct operation operations[MOST_OPERATIONS];
static char notes[NOTE_BYTES + 2 * sizeof(struct note)]; /* LOST and EXIT always fit */

static void flush_cupti(int is_last);

static uint64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}

static void append_note(uint32_t kind, uint64_t id, const void *text, uint32_t length) {
    struct note note = {kind, length, now(), id};
    memcpy(notes + out.note_bytes, &note, sizeof note);
    memcpy(notes + out.note_bytes + sizeof note, text, length);
    out.note_bytes += sizeof note + length;
}

/* Whether the buffers are empty again. Unread chunks are limited, since they take memory. */
static int write_chunk(int is_last) {
    char path[440], part[440];
    int saved_errno = errno, done = 0, fd = -1;
    uint64_t note_bytes = out.note_bytes;
    snprintf(path, sizeof path, "%s-%012lu", out.prefix, out.chunks - MOST_UNREAD);
    snprintf(part, sizeof part, "%s.part", out.prefix);
    if (is_last || out.chunks < MOST_UNREAD || access(path, F_OK))
        fd = open(part, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd >= 0) {
        if (out.lost) append_note(LOST, out.lost, "", 0);
        append_note(is_last ? EXIT : ALIVE, 0, "", 0);
        size_t bytes = out.operation_count * sizeof *operations;
        struct iovec parts[] = {{&out.note_bytes, 8}, {notes, out.note_bytes}, {operations, bytes}};
        done = writev(fd, parts, 3) == (ssize_t)(8 + out.note_bytes + bytes);
        close(fd);
        snprintf(path, sizeof path, "%s-%012lu", out.prefix, out.chunks);
        done = done && !rename(part, path);
    }
    out.note_bytes = done ? 0 : note_bytes;
    if (done) out.chunks++, out.lost = out.operation_count = 0;
    errno = saved_errno;
    return done;
}

static int has_room(size_t operation_count, size_t note_bytes) {
    static uint64_t retry_at;
    if (out.state != OPEN) return 0;
    if (out.operation_count + operation_count <= MOST_OPERATIONS &&
        out.note_bytes + note_bytes <= NOTE_BYTES)
        return 1;
    if (now() >= retry_at) {
        if (write_chunk(0)) return 1;
        retry_at = now() + 10000000;
    }
    out.lost++;
    return 0;
}

static int put_note(uint32_t kind, uint64_t id, const void *text, size_t length) {
    if (!has_room(0, sizeof(struct note) + length)) return 0;
    append_note(kind, id, text, length);
    return 1;
}

static void note(uint32_t kind, uint64_t id, const char *text) {
    pthread_mutex_lock(&lock);
    put_note(kind, id, text, strnlen(text, MOST_TEXT));
    pthread_mutex_unlock(&lock);
}

static void flush(int is_last) {
    flush_cupti(is_last);
    pthread_mutex_lock(&lock);
    if (out.state == OPEN) write_chunk(is_last);
    if (is_last) out.state = CLOSED;
    pthread_mutex_unlock(&lock);
}

static void flush_last(void) { flush(1); }

static void *keep_flushing(void *unused) {
    while (out.state == OPEN) {
        usleep(500000);
        flush(0);
    }
    return unused;
}

static void forget_parent(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memset(&out, 0, sizeof out);
}

static int find_inbox(void) {
    const char *run = getenv("REMORA_RUN");
    struct utsname host;
    struct stat status;
    struct rlimit limit; /* a write past it would kill the program */
    if (!run || uname(&host) || getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < 2 << 20) return 0;
    int length = snprintf(out.prefix, 340, "/dev/shm/remora_%.200s_%s.trace", run, host.nodename);
    if (lstat(out.prefix, &status) || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) return 0;
    snprintf(out.prefix + length, 60, "/%d_%lu", getpid(), now());
    return 1;
}

/* Whether this process is traced. The first call decides. */
static int is_traced(void) {
    if (out.state != UNTRIED) return out.state == OPEN;
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    if (out.state == UNTRIED && (out.state = find_inbox() ? OPEN : CLOSED) == OPEN) {
        pthread_atfork(NULL, NULL, forget_parent);
        atexit(flush_last);
        sigset_t all, before; /* the program's signals are not for our thread */
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        pthread_t thread;
        if (!pthread_create(&thread, NULL, keep_flushing, NULL)) pthread_detach(thread);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
    return out.state == OPEN;
}
