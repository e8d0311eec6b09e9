/* hot SECONDS [late]: 75% of its CPU time in major(), 25% in minor(). It prints what each took.
   With `late`, minor() runs in a thread that starts only after major(). */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile double sink;
static double seconds, major_s, minor_s;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

__attribute__((noinline)) void major(void) {
    double began = now();
    for (int i = 0; i < 9000000; i++) sink += 1;
    major_s += now() - began;
}

__attribute__((noinline)) void minor(void) {
    double began = now();
    for (int i = 0; i < 3000000; i++) sink += 2;
    minor_s += now() - began;
}

static void *finish(void *unused) {
    while (minor_s < seconds / 4) minor();
    return unused;
}

int main(int argc, char **argv) {
    seconds = atof(argv[1]);
    while (major_s < 0.75 * seconds) {
        major();
        while (argc < 3 && minor_s < major_s / 3) minor();
    }
    pthread_t thread;
    pthread_create(&thread, NULL, finish, NULL);
    pthread_join(thread, NULL);
    printf("took %f %f\n", major_s, minor_s);
}
