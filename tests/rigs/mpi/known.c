/* Known MPI loads for two ranks, in C that is also C++. The first argument picks one. */
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
static int rank;
static double out[1000], in[1000];

static void each_kind(void) {
    int other = 1 - rank, counts[] = {3, 5}, starts[] = {0, 10}, mine[] = {counts[rank], counts[rank]};
    MPI_Request requests[2];
    for (int n = 0; n < 10; n++) {
        MPI_Irecv(in, 100, MPI_DOUBLE, other, 0, WORLD, &requests[0]);
        MPI_Isend(out, 100, MPI_DOUBLE, other, 0, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    int done;
    MPI_Test(requests, &done, MPI_STATUS_IGNORE);
    MPI_Send(out, 100, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD);
    out[0] = rank + 1;
    MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    printf("sum %g\n", in[0]);

    /* What MPI ignores is invalid here. */
    MPI_Datatype none = MPI_DATATYPE_NULL, own = rank ? MPI_INT : none, root = rank ? none : MPI_INT;
    void *place = rank ? (void *)out : MPI_IN_PLACE;
    MPI_Gather(place, rank ? 4 : -1, own, in, rank ? -1 : 4, root, 0, WORLD);
    MPI_Gatherv(place, counts[rank], own, in, rank ? NULL : counts, starts, root, 0, WORLD);
    MPI_Scatterv(in, rank ? NULL : counts, starts, root, place, counts[rank], own, 0, WORLD);
    MPI_Allgather(MPI_IN_PLACE, 0, none, in, 2, MPI_INT, WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 0, none, in, 7, MPI_INT, WORLD);
    MPI_Alltoallv(out, mine, starts, MPI_INT, in, counts, starts, MPI_INT, WORLD);

    MPI_Win window;
    double *base;
    MPI_Win_allocate(800, 8, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 50, MPI_DOUBLE, other, 0, 50, MPI_DOUBLE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);

    MPI_File file;
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 8000 * rank, out, 1000, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);

    MPI_Comm alone, between;
    MPI_Comm_split(WORLD, rank, 0, &alone);
    MPI_Intercomm_create(alone, 0, WORLD, other, 0, &between);
    MPI_Scatter(out, 1, root, in, 1, own, rank ? 0 : MPI_ROOT, between);

    MPI_Comm_set_errhandler(alone, MPI_ERRORS_RETURN);
    if (MPI_Ssend(out, 1, none, 0, 0, alone) == MPI_SUCCESS) abort();
}

/* Rank 1 waits for rank 0, and each says how long by its own clock. */
static void known_wait(void) {
    double began = MPI_Wtime(), inside = 0;
    for (int n = 0; n < 10; n++) {
        usleep(rank ? 20000 : 120000);
        inside -= MPI_Wtime();
        MPI_Barrier(WORLD);
        inside += MPI_Wtime();
    }
    printf("%f %f\n", inside, MPI_Wtime() - began);
}

static void *sends(void *unused) {
    for (int n = 0; n < 50000; n++) MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    return NULL;
}

static void threads_and_fork(void) {
    pthread_t threads[4];
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], NULL, sends, NULL);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
    int status;
    if (!fork()) sends(NULL), _exit(0);
    if (wait(&status) < 0 || status) abort();
}

static jmp_buf back;
static void jump(MPI_Comm *comm, int *code, ...) { longjmp(back, 1); }

static void jump_out(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(jump, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    if (!setjmp(back)) MPI_Send(out, 1, MPI_INT, 99, 0, WORLD);
    MPI_Barrier(WORLD);
    usleep(500000);
}

static void deadlock(void) {
    for (int n = 0; n < 7; n++) MPI_Barrier(WORLD);
    printf("%d\n", getpid()), fflush(stdout);
    MPI_Recv(in, 1, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int provided, threaded = !strcmp(argv[1], "threads");
    MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    if (!strcmp(argv[1], "kinds")) each_kind();
    if (!strcmp(argv[1], "wait")) known_wait();
    if (!strcmp(argv[1], "jump")) jump_out();
    if (!strcmp(argv[1], "deadlock")) deadlock();
    if (!strcmp(argv[1], "sends")) sends(NULL), MPI_Barrier(WORLD);
    if (threaded) threads_and_fork();
    return MPI_Finalize();
}
