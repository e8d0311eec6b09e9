/* As much of CUPTI's interface as the tracer uses, for machines without a CUDA toolkit. */
#include <stddef.h>
#include <stdint.h>

typedef int CUptiResult;
typedef void *CUcontext;
enum { CUPTI_SUCCESS, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED };
enum {
    CUPTI_ACTIVITY_KIND_MEMCPY = 1, CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_DEVICE,
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY2
};

/* One type serves for every kind of record. */
typedef struct {
    int kind, gridX, gridY, gridZ, blockX, blockY, blockZ;
    uint32_t id, deviceId, streamId;
    uint64_t start, end, bytes;
    uint8_t copyKind, srcKind, dstKind, uuid[16];
    const char *name;
} CUpti_Activity, CUpti_ActivityKernel4, CUpti_ActivityMemcpy, CUpti_ActivityMemset,
    CUpti_ActivityDevice2;

typedef void (*Request)(uint8_t **, size_t *, size_t *);
typedef void (*Complete)(CUcontext, uint32_t, uint8_t *, size_t, size_t);
CUptiResult cuptiActivityRegisterCallbacks(Request, Complete);
CUptiResult cuptiActivityEnable(int kind);
CUptiResult cuptiActivityFlushAll(uint32_t flag);
CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record);
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped);
CUptiResult cuptiGetTimestamp(uint64_t *time);
CUptiResult cuptiGetResultString(CUptiResult, const char **text);
