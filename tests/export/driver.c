/* A stand-in for libcuda. It is a Hopper card that runs nothing, and writes what it is asked for to
 * the file `record` in STAND_IN_FOLDER. It takes the size of each parameter from the PTX. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int primary;
static void *current;
static char *ptx, maps[64][256];
static uint64_t allocations, map_count;

static void record(const char *format, ...) {
    char path[4096];
    va_list rest;
    snprintf(path, sizeof path, "%s/record", getenv("STAND_IN_FOLDER"));
    FILE *file = fopen(path, "a");
    va_start(rest, format);
    vfprintf(file, format, rest);
    va_end(rest);
    fclose(file);
}

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

int cuDriverGetVersion(int *version) { return *version = setting("STAND_IN_VERSION", 12080), 0; }
int cuGetErrorName(int status, const char **name) { return *name = status == 218 ? "CUDA_ERROR_INVALID_PTX" : NULL, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { return *bytes = (size_t)1 << 30, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &primary, device; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuFuncGetAttribute(int *value, int attribute) { return *value = attribute == 0 ? 1024 : 0, 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { return *blocks = 2, 0; }
int cuFuncSetAttribute(void *function, int attribute, int value) { return record("attribute %d %d\n", attribute, value), !function; }

int cuDeviceGetAttribute(int *value, int attribute) {
    int capability = setting("STAND_IN_CAPABILITY", 90);
    switch (attribute) {
    case 16: return *value = 3, 0;
    case 75: return *value = capability / 10, 0;
    case 76: return *value = capability % 10, 0;
    case 115: return *value = 1, 0;
    case 97: return *value = 227 * 1024, 0;
    default: return *value = 0, 0;
    }
}

int cuMemAlloc_v2(uint64_t *address) {
    *address = (++allocations + (uint64_t)setting("STAND_IN_ALLOCATED", 0)) << 32;
    return record("allocate %" PRIu64 "\n", *address), 0;
}
int cuMemAllocAsync(uint64_t *address) { return setting("STAND_IN_IS_FULL", 0) ? 2 : cuMemAlloc_v2(address); }
int cuMemAllocFromPoolAsync(uint64_t *address) { return cuMemAlloc_v2(address); }

/* Streams and events are numbers. With STAND_IN_ORDER, all that orders work is recorded too. */
static uintptr_t handles = 100;
static int order(const char *what, uintptr_t stream, uintptr_t object) {
    if (setting("STAND_IN_ORDER", 0)) record("%s %" PRIuPTR " %" PRIuPTR "\n", what, stream, object);
    return 0;
}
int cuStreamCreate(uintptr_t *stream) { return *stream = ++handles, 0; }
int cuEventCreate(uintptr_t *event) { return *event = ++handles, 0; }
int cuEventRecord(uintptr_t event, uintptr_t stream) { return order("record", stream, event); }
int cuStreamWaitEvent(uintptr_t stream, uintptr_t event) { return order("wait", stream, event); }
int cuStreamSynchronize(uintptr_t stream) { return order("synchronize", stream, 0); }
int cuMemsetD8Async(uint64_t to, int byte, size_t bytes, uintptr_t stream) { return (void)byte, (void)bytes, order("write", stream, to); }
int cuMemFreeAsync(uint64_t address, uintptr_t stream) { return order("write", stream, address); }
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, uintptr_t stream) { return (void)to, (void)bytes, order("read", stream, from); }
/* With STAND_IN_DOWNLOADS, each download is recorded, and gives that status. */
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes) {
    if (getenv("STAND_IN_DOWNLOADS")) record("download %" PRIu64 " %zu\n", from & UINT32_MAX, bytes);
    return (void)to, setting("STAND_IN_DOWNLOADS", 0);
}
int cuDevicePrimaryCtxRelease_v2(void) { return 0; }

/* The context 7 and the stream 70 are green. The stream 80 is of some other context. */
int cuStreamGetCtx(uintptr_t stream, void **context) { return *context = stream == 70 || stream == 80 ? (void *)(stream / 10) : stream <= 2 ? current : &primary, 0; }
int cuStreamGetCtx_v2(uintptr_t stream, void **context, void **green) {
    cuStreamGetCtx(stream, context);
    *green = *context == (void *)7 ? *context : NULL;
    if (*green) *context = &primary;
    return 0;
}

/* One capture at a time, into a graph that has one user object. */
static uintptr_t captured, captures;
static void (*release)(void *);
static void *user_data;
int cuStreamBeginCapture_v2(uintptr_t stream) { return captured = stream, captures++, 0; }
int cuStreamEndCapture(void *stream, uintptr_t *graph) { return (void)stream, captured = 0, *graph = captures, 0; }
int cuStreamGetCaptureInfo_v2(uintptr_t stream, int *status, uint64_t *id, uintptr_t *graph) { return *status = captured && stream == captured, *id = *graph = captures, 0; }
int cuUserObjectCreate(void **object, void *data, void (*destroy)(void *)) { return *object = user_data = data, release = destroy, 0; }
int cuGraphInstantiateWithFlags(uintptr_t *executable) { return *executable = ++handles, 0; }
int cuGraphExecDestroy(void) {
    if (release) release(user_data);
    return release = NULL, 0;
}

/* An address's top byte says where it is: 1 nowhere, 2 on another GPU, 3 in another context. */
int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, uint64_t address) {
    for (unsigned at = 0; at < count; at++) {
        switch (attributes[at]) {
        case 1: *(void **)values[at] = address >> 56 == 3 ? &primary + 1 : &primary; break;
        case 2: *(int *)values[at] = address >> 56 == 1 ? 0 : 2; break;
        case 8: *(int *)values[at] = 0; break;
        case 9: *(int *)values[at] = address >> 56 == 2; break;
        default: return 1;
        }
    }
    return 0;
}

int cuModuleLoadDataEx(void **module, const char *image, unsigned count, const int *options, void **values) {
    if (setting("STAND_IN_REFUSES_PTX", 0)) {
        for (unsigned at = 0; at < count; at++)
            if (options[at] == 5) strcpy(values[at], "a line of the log");
        return 218;
    }
    char path[4096];
    snprintf(path, sizeof path, "%s/loaded.ptx", getenv("STAND_IN_FOLDER"));
    FILE *file = fopen(path, "w");
    fputs(image, file);
    fclose(file);
    return *module = ptx = strdup(image), 0;
}

/* A library is its one module, and is given no log. */
int cuLibraryLoadData(void **library, const char *image) {
    return setting("STAND_IN_REFUSES_LIBRARIES", 0) ? 801 : cuModuleLoadDataEx(library, image, 0, NULL, NULL);
}
int cuLibraryGetModule(void **module, void *library) { return *module = library, 0; }
int cuLibraryUnload(void) { return 0; }

int cuModuleGetFunction(void **function, void *module, const char *name) {
    record("entry %s\n", name);
    return *function = module, 0;
}

int cuTensorMapEncodeTiled(uint64_t *map, int type, uint32_t rank, uint64_t address, const uint64_t *extents,
                           const uint64_t *strides, const uint32_t *sides, const uint32_t *steps,
                           int interleave, int swizzle, int promotion, int fill) {
    if ((uintptr_t)map % 128 != 0) return 1;
    char *text = maps[*map = map_count++];
    text += sprintf(text, "map %" PRIu64 " %d %d %d %d %d", address, type, swizzle, interleave, promotion, fill);
    for (uint32_t at = 0; at < rank; at++)
        text += sprintf(text, " %" PRIu64 " %" PRIu64 " %u %u", extents[at], at ? strides[at - 1] : 0, sides[at], steps[at]);
    return 0;
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, void *stream, uint64_t **params, void **extra) {
    order("context", (uintptr_t)stream, current == &primary ? 0 : (uintptr_t)current);
    record("stream %" PRIuPTR "\nlaunch %u %u %u %u %u %u %u\n", (uintptr_t)stream, x, y, z, block_x, block_y,
           block_z, shared_bytes);
    for (const char *at = function; (at = strstr(at + 1, "\n  .param .")); params++) {
        if (strncmp(at, "\n  .param .b64", 14) == 0) record("word %" PRIu64 "\n", **params);
        else record("%s\n", maps[**params]);
    }
    return extra != NULL;
}
