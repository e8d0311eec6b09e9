/* Stands in for libnvidia-ml.so.1, below the real pynvml. It answers from the file in $FAKE_NVML,
 * whose lines are `DEVICE KEY VALUE...`. Each sample of a device takes its next value, round and
 * round. A key that is absent is "not supported". The file is read at every call, so that a job
 * can add lines; the last one with a key counts. MIG instance i of GPU g is device 100 * (g+1) + i.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, TIMEOUT = 10, SIZE = 8192 };
typedef unsigned long long u64;
typedef struct { long device; double time; } Sample;
static int ticks[1000], xids_given;

static int text(long device, const char *key, char *out) {
    char line[SIZE], head[64];
    int found = 0, length = sprintf(head, "%ld %s ", device, key);
    FILE *file = fopen(getenv("FAKE_NVML"), "r");
    while (fgets(line, SIZE, file))
        if (!strncmp(line, head, length)) found = !!strcpy(out, line + length);
    fclose(file);
    if (found) out[strcspn(out, "\n")] = 0;
    return found;
}

static int list(long device, const char *key, double *out) {
    char line[SIZE], *at = line, *end;
    int count = 0;
    if (!text(device, key, line)) return 0;
    while (out[count] = strtod(at, &end), end != at) at = end, count++;
    return count;
}

static double number(long device, const char *key) {
    double values[SIZE / 2];
    int count = list(device, key, values);
    return count ? values[ticks[device] % count] : -1;
}

static double nth(long device, const char *key, int n) {
    char name[64];
    sprintf(name, "%s%d", key, n);
    return number(device, name);
}

/* A handle is its device plus one, since it may not be null. */
#define GIVE(to, value) do { double v = value; if (v < 0) return NOT_SUPPORTED; to = v; } while (0)
#define PLAIN(name, type, key) \
    int nvmlDeviceGet##name(long h, type *out) { GIVE(*out, number(h - 1, key)); return OK; }
#define PAIR(name, first, second) int nvmlDeviceGet##name(long h, unsigned *a, unsigned *b) { \
    GIVE(*a, number(h - 1, first)); GIVE(*b, number(h - 1, second)); return OK; }
#define CHOICE(name, key) int nvmlDeviceGet##name(long h, int n, unsigned *out) { \
    GIVE(*out, nth(h - 1, key, n)); return OK; }
#define TEXT(name, key) \
    int nvmlDeviceGet##name(long h, char *out) { return text(h - 1, key, out) ? OK : NOT_SUPPORTED; }

TEXT(Name, "name")
TEXT(UUID, "uuid")
PLAIN(NumGpuCores, unsigned, "cores")
PLAIN(MemoryBusWidth, unsigned, "bus_bits")
PLAIN(MaxPcieLinkGeneration, unsigned, "pcie_generation")
PLAIN(MaxPcieLinkWidth, unsigned, "pcie_lanes")
PLAIN(MinorNumber, unsigned, "minor_number")
PLAIN(MaxMigDeviceCount, unsigned, "mig")
PLAIN(GpuInstanceId, unsigned, "mig_id")
PLAIN(Attributes_v2, unsigned, "sms")
PLAIN(PowerUsage, unsigned, "power_mw")
PLAIN(TotalEnergyConsumption, u64, "energy_mj")
PLAIN(CurrentClocksThrottleReasons, u64, "throttle")
PAIR(CudaComputeCapability, "major", "minor")
PAIR(MigMode, "mig", "mig")
PAIR(EncoderUtilization, "encoder", "encoder")
PAIR(DecoderUtilization, "decoder", "decoder")
CHOICE(ClockInfo, "clock")
CHOICE(MaxClockInfo, "max_clock")
CHOICE(Temperature, "temperature")

int nvmlInitWithFlags(void) {
    while (number(0, "hang") > 0) sleep(1);
    return number(0, "init_error") > 0 ? number(0, "init_error") : OK;
}
const char *nvmlErrorString(void) { return "error"; }
int nvmlDeviceGetCount_v2(unsigned *out) { GIVE(*out, number(0, "count")); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *out) {
    *out = index + 1;
    return number(index, "forbidden") > 0 ? NO_PERMISSION : OK;
}
int nvmlDeviceGetMigDeviceHandleByIndex(long h, unsigned index, long *out) {
    *out = 100 * h + index + 1;
    return number(*out - 1, "mig_id") < 0 ? NOT_FOUND : OK;
}
int nvmlDeviceGetUtilizationRates(long h, unsigned *out) {
    GIVE(out[0], number(h - 1, "util"));
    GIVE(out[1], number(h - 1, "memory_util"));
    return OK;
}
int nvmlDeviceGetPciInfo_v3(long h, char *out) {
    sprintf(out + 36, "00000000:%02lX:00.0", h);
    return OK;
}
int nvmlDeviceGetTotalEccErrors(long h, int kind, int counter, u64 *out) {
    GIVE(*out, nth(h - 1, "ecc", kind));
    return OK;
}
/* Called once in each sample. */
int nvmlDeviceGetMemoryInfo_v2(long h, u64 *out) {
    ticks[h - 1]++;
    GIVE(out[1], number(h - 1, "memory_total"));
    GIVE(out[4], number(h - 1, "memory_used"));
    out[3] = out[1] - out[4];
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long h, unsigned *count, u64 *out) {
    double pids[SIZE / 2];
    *count = list(h - 1, "pids", pids);
    if (*count && !out) return TOO_SMALL;
    for (unsigned i = 0; i < *count; i++)
        out[3 * i] = pids[i], out[3 * i + 1] = number(h - 1, "process_memory");
    return OK;
}

int nvmlEventSetCreate(long *out) { *out = 1; return OK; }
int nvmlDeviceRegisterEvents(void) { return OK; }
/* Times out once in each sample, which adds a byte to $FAKE_NVML.samples for the job to wait on. */
int nvmlEventSetWait_v2(long set, u64 *out) {
    double codes[SIZE / 2];
    char path[SIZE];
    if (xids_given < list(0, "xids", codes)) {
        out[0] = 1, out[2] = codes[xids_given++];
        return OK;
    }
    sprintf(path, "%s.samples", getenv("FAKE_NVML"));
    FILE *file = fopen(path, "a");
    fputc('.', file);
    fclose(file);
    return TIMEOUT;
}

int nvmlGpmQueryDeviceSupport(long h, unsigned *out) {
    out[1] = number(h - 1, "major") >= 9;
    return OK;
}
int nvmlGpmSampleAlloc(Sample **out) { *out = malloc(sizeof(Sample)); return OK; }
int nvmlGpmSampleGet(long h, Sample *sample) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *sample = (Sample){h - 1, now.tv_sec + now.tv_nsec / 1e9};
    return OK;
}
int nvmlGpmMigSampleGet(long h, unsigned id, Sample *sample) {
    long device = 100 * h;
    while (number(device, "mig_id") != id) device++;
    return nvmlGpmSampleGet(device + 1, sample);
}
struct Request {
    unsigned version, count;
    Sample *first, *second;
    struct { unsigned id, status; double value; char *names[3]; } metrics[];
};
int nvmlGpmMetricsGet(struct Request *request) {
    int too_close = request->second->time - request->first->time < 0.1; /* as the real one */
    for (unsigned i = 0; i < request->count; i++) {
        double value = nth(request->second->device, "gpm", request->metrics[i].id);
        request->metrics[i].status = value < 0 ? NOT_SUPPORTED : OK;
        request->metrics[i].value = value < 0 || too_close ? 0 : value;
    }
    return OK;
}
