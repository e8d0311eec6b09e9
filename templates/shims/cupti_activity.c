/* Kernels and copies, from CUPTI. The CUDA driver calls InitializeInjection in cuInit.
 *
 * NVIDIA only ever appends to a record, so the old types below fit whichever CUPTI is loaded. */
#include <cupti.h>

#define FUNCTIONS(X) \
    X(cuptiActivityRegisterCallbacks) X(cuptiActivityEnable) \
    X(cuptiActivityFlushAll) X(cuptiActivityGetNextRecord) X(cuptiActivityGetNumDroppedRecords) \
    X(cuptiGetTimestamp) X(cuptiGetResultString)
#define DECLARE(name) __typeof__(name) *name;
#define FIND(name) &&(cupti.name = dlsym(library, #name))
static struct { FUNCTIONS(DECLARE) } cupti;
static CUptiResult (*enable_and_dump)(int kind); /* older versions lack it */

enum { KNOWN_NAMES = 1 << 12 };
static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;
static pid_t tracing; /* the process in which CUPTI works for us */
static uint64_t to_monotonic, known_names[KNOWN_NAMES];
static _Atomic uint64_t buffers_lent, buffers_returned;

static void put_operation(struct operation operation) {
    if (!operation.start || operation.end < operation.start) { /* it had not ended */
        out.lost++;
    } else if (has_room(1, 0)) {
        operation.start += to_monotonic;
        operation.end += to_monotonic;
        operations[out.operation_count++] = operation;
    }
}

static void put_kernel(const CUpti_ActivityKernel4 *k) {
    const char *name = k->name ? k->name : "";
    uint64_t hash = 14695981039346656037ull, blocks = (uint64_t)k->gridX * k->gridY * k->gridZ;
    for (const char *c = name; *c; c++) hash = (hash ^ (uint8_t)*c) * 1099511628211ull; /* FNV-1a */
    if (known_names[hash % KNOWN_NAMES] != hash) {
        if (!put_note(NAME, hash, name, strnlen(name, MOST_TEXT))) return;
        known_names[hash % KNOWN_NAMES] = hash;
    }
    put_operation((struct operation){k->start, k->end, hash, k->streamId,
                                     blocks > UINT32_MAX ? UINT32_MAX : blocks,
                                     k->blockX * k->blockY * k->blockZ, k->deviceId, KERNEL});
}

static void put_record(const CUpti_Activity *record) {
    const CUpti_ActivityMemcpy *c = (const void *)record; /* one between GPUs begins alike */
    const CUpti_ActivityMemset *s = (const void *)record;
    const CUpti_ActivityDevice2 *d = (const void *)record;
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        put_kernel((const void *)record);
    else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY || record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2)
        put_operation((struct operation){c->start, c->end, c->bytes, c->streamId, 0, 0, c->deviceId,
                                         COPY, c->copyKind, c->srcKind, c->dstKind});
    else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
        put_operation((struct operation){s->start, s->end, s->bytes, s->streamId, 0, 0, s->deviceId, MEMSET});
    else if (record->kind == CUPTI_ACTIVITY_KIND_DEVICE)
        put_note(DEVICE, d->id, &d->uuid, 16);
}

/* CUPTI keeps a buffer until all its operations have ended, which on a busy GPU is only after it is
 * full, and a job that is killed loses it. So buffers are small, unless they fill fast: each one
 * costs the program about 25 us. */
static void lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    static _Atomic uint64_t lent_at;
    size_t bytes = now() - lent_at < 20000000 ? 1 << 17 : 1 << 14;
    lent_at = now();
    *buffer = malloc(bytes);
    *size = *buffer ? bytes : 0;
    *most_records = 0;
    buffers_lent += !!*buffer;
}

static void take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    CUpti_Activity *record = NULL;
    size_t dropped = 0;
    while (used && cupti.cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
        pthread_mutex_lock(&lock);
        put_record(record);
        pthread_mutex_unlock(&lock);
    }
    cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
    pthread_mutex_lock(&lock);
    out.lost += dropped;
    pthread_mutex_unlock(&lock);
    buffers_returned += !!buffer;
    free(buffer);
}

/* CUPTI serves the last to register, such as torch.profiler, and doesn't tell the one before. The
 * signs are a buffer that even a forced flush doesn't return, and a list of the devices that is
 * made without one of our buffers. After that we keep still, unless CUPTI asks for one again. */
static void flush_cupti(int is_last) {
    static uint64_t unheard_at; /* the value of buffers_lent then */
    if (tracing != getpid()) return;
    pthread_mutex_lock(&flushing);
    if (tracing && (!unheard_at || unheard_at != buffers_lent)) {
        uint64_t lent_before = buffers_lent;
        cupti.cuptiActivityFlushAll(is_last ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
        uint64_t lent = buffers_lent;
        int is_probed = !is_last && lent == buffers_returned && enable_and_dump &&
                        !enable_and_dump(CUPTI_ACTIVITY_KIND_DEVICE);
        unheard_at = is_probed && lent == buffers_lent ? lent : 0;
        if (is_last && buffers_returned < lent_before) unheard_at = 1;
    }
    if (tracing && is_last && unheard_at) note(PROBLEM, 0, "a profiler in the program took CUPTI over");
    if (is_last) tracing = 0;
    pthread_mutex_unlock(&flushing);
}

static int find_loaded(struct dl_phdr_info *library, size_t size, void *path) {
    if (!strstr(library->dlpi_name, "/libcupti.so")) return 0;
    *(const char **)path = library->dlpi_name;
    return 1;
}

static const char *start_cupti(void) {
    /* PyTorch brings a CUPTI of its own, which suits its CUDA; and two can't work side by side. */
    const char *path = CUPTI_LIBRARY, *problem = "CUPTI failed";
    dl_iterate_phdr(find_loaded, &path);
    void *library = dlopen(path, RTLD_LAZY);
    if (!(library FUNCTIONS(FIND))) return dlerror() ?: problem;
    enable_and_dump = dlsym(library, "cuptiActivityEnableAndDump");
    uint64_t time = 0;
    CUptiResult error = cupti.cuptiGetTimestamp(&time);
    error = error ?: cupti.cuptiGetTimestamp(&time); /* the first call is slow */
    to_monotonic = now() - time;
    error = error ?: cupti.cuptiActivityRegisterCallbacks(lend_buffer, take_buffer);
    error = error ?: cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_DEVICE);
    error = error ?: cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    error = error ?: cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY);
    error = error ?: cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY2);
    error = error ?: cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
    if (!error) return NULL;
    cupti.cuptiGetResultString(error, &problem);
    return problem;
}

int InitializeInjection(void) {
    if (tracing || !is_traced()) return 1;
    const char *problem = start_cupti();
    if (problem) {
        note(PROBLEM, 0, problem);
    } else {
        tracing = getpid();
        note(CUDA, 0, program_invocation_short_name);
        atexit(flush_last); /* again, so as to run before CUPTI's own handlers */
    }
    pthread_mutex_lock(&lock);
    write_chunk(0); /* so that a process is known even if it is killed at once */
    pthread_mutex_unlock(&lock);
    return 1;
}
