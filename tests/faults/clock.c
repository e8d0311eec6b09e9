/* Preloaded, adds the seconds in $CLOCK_OFFSET_FILE to the wall clock.
 * libfaketime would also move the CPU clocks of processes, which a real step leaves alone. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static char *path;

__attribute__((constructor)) static void find_file(void) { path = getenv("CLOCK_OFFSET_FILE"); }

static long offset_s(void) {
    char text[32] = "";
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0) return 0;
    long length = read(fd, text, sizeof text - 1);
    close(fd);
    return length > 0 ? atol(text) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = REAL(clock_gettime)(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += offset_s();
    return result;
}

/* Python 3.10 waits for a lock until a time on the wall clock. */
int sem_timedwait(sem_t *semaphore, const struct timespec *until) {
    struct timespec real = {until->tv_sec - offset_s(), until->tv_nsec};
    return REAL(sem_timedwait)(semaphore, &real);
}
