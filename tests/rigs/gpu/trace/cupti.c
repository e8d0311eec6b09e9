/* A stand-in for CUPTI, which hands out the records that replay.py gives it. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "cupti.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Request request;
static Complete complete;
static uint8_t *buffer;
static size_t size, used, most;

static void deliver(void) {
    if (buffer) complete(NULL, 0, buffer, size, used);
    buffer = NULL, used = 0;
}

static void add(CUpti_Activity record) {
    pthread_mutex_lock(&lock);
    if (used + sizeof record > size) deliver();
    if (request && !buffer) request(&buffer, &size, &most);
    if (buffer) *(CUpti_Activity *)(buffer + used) = record, used += sizeof record;
    pthread_mutex_unlock(&lock);
}

/* Each row is kind, start, end, device, stream, bytes or blocks, name, direction, source, target. */
void replay(uint64_t (*rows)[10], size_t count) {
    for (uint64_t *r = *rows; count--; r += 10)
        add((CUpti_Activity){r[0], r[5], 1, 1, 256, 1, 1, 0, r[3], r[4], r[1], r[2], r[5], r[7], r[8],
                             r[9], .name = (const char *)r[6]});
}

CUptiResult cuptiActivityRegisterCallbacks(Request new_request, Complete new_complete) {
    pthread_mutex_lock(&lock);
    request = new_request, complete = new_complete, buffer = NULL, used = 0;
    pthread_mutex_unlock(&lock);
    return getenv("CUPTI_FAILS") != NULL;
}

CUptiResult cuptiActivityEnable(int kind) {
    for (uint32_t id = 0; id < 2 && kind == CUPTI_ACTIVITY_KIND_DEVICE; id++)
        add((CUpti_Activity){kind, .id = id, .uuid = {0xa0 + id}});
    return 0;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    pthread_mutex_lock(&lock);
    deliver();
    return pthread_mutex_unlock(&lock);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t bytes, CUpti_Activity **record) {
    *record = *record ? *record + 1 : (CUpti_Activity *)records;
    return (uint8_t *)*record >= records + bytes;
}

CUptiResult cuptiGetTimestamp(uint64_t *time) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *time = now.tv_sec * 1000000000ull + now.tv_nsec;
    return 0;
}

CUptiResult cuptiActivityEnableAndDump(int kind) { return cuptiActivityEnable(kind); }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext c, uint32_t s, size_t *n) { return *n = 0; }
CUptiResult cuptiGetResultString(CUptiResult error, const char **text) {
    *text = "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES";
    return 0;
}
