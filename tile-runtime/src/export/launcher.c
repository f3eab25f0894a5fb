#include <inttypes.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#ifdef __GNUC__
#define HELPER static __attribute__((unused))
#else
#define HELPER static
#endif

#define TRY(call) do { tile_status tried = (call); if (tried != TILE_OK) return tried; } while (0)

/* The driver's functions and constants, as in cuda.h. A handle is a pointer, and an enum an int. */
int cuGetErrorName(int status, const char **name);
int cuCtxGetCurrent(void **context);
int cuCtxGetDevice(int *device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuPointerGetAttributes(unsigned count, int *attributes, void **values, unsigned long long address);
int cuModuleLoadDataEx(void **module, const void *image, unsigned count, int *options, void **values);
int cuModuleUnload(void *module);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuFuncSetAttribute(void *function, int attribute, int value);
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int threads, size_t shared);
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **params, void **extra);
int cuTensorMapEncodeTiled(void *map, int type, uint32_t rank, void *address, const uint64_t *extents,
                           const uint64_t *strides_bytes, const uint32_t *box_sizes, const uint32_t *steps,
                           int interleave, int swizzle, int promotion, int fill);

enum {
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_JIT_ERROR_LOG_BUFFER = 5,
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 7,
    CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 = 11,
    CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
    CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0
};

static tile_status fail(tile_error *error, tile_status status, const char *format, ...) {
    if (error) {
        va_list rest;
        size_t used;
        snprintf(error->message, sizeof error->message, "kernel `%.200s`: ", kernel_name);
        used = strlen(error->message);
        va_start(rest, format);
        vsnprintf(error->message + used, sizeof error->message - used, format, rest);
        va_end(rest);
        error->driver_status = 0;
    }
    return status;
}

static tile_status driver_with_log(int status, const char *doing, const char *log, tile_error *error) {
    const char *name = NULL;
    if (status == 0) return TILE_OK;
    if (cuGetErrorName(status, &name) != 0 || !name) name = "an unknown error";
    fail(error, TILE_DRIVER_ERROR, "%s failed with %s (%d)%s%s", doing, name, status, *log ? ": " : "", log);
    if (error) error->driver_status = status;
    return TILE_DRIVER_ERROR;
}

static tile_status driver(int status, const char *doing, tile_error *error) {
    return driver_with_log(status, doing, "", error);
}

/* Loading */

static tile_status prepare(tile_loaded *loaded, tile_error *error) {
    const char *doing = "loading the kernel";
    int blocks = 0, multiprocessors = 0;
    TRY(driver(cuModuleGetFunction(&loaded->function, loaded->module, entry), doing, error));
    if (SHARED_BYTES > 48 * 1024) {
        int most = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        TRY(driver(cuFuncSetAttribute(loaded->function, most, SHARED_BYTES), "asking for shared memory", error));
    }
    TRY(driver(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, loaded->function, THREADS, SHARED_BYTES),
               doing, error));
    TRY(driver(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, loaded->device),
               doing, error));
    loaded->resident_blocks = (int64_t)blocks * multiprocessors;
    if (blocks < 1) return fail(error, TILE_BAD_DEVICE, "a multiprocessor cannot hold one block of it");
    return TILE_OK;
}

static void unload(tile_loaded *loaded) {
    if (!loaded) return;
    if (loaded->module) cuModuleUnload(loaded->module);
    memset(loaded, 0, sizeof *loaded);
}

static tile_status load(tile_loaded *loaded, const unsigned char *ptx, tile_error *error) {
    const char *doing = "finding the GPU";
    char log[768] = "";
    int major = 0, minor = 0, options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)}, *module = NULL;
    tile_status status;
    if (!loaded) return fail(error, TILE_BAD_ARGUMENT, "`kernel` is null");
    memset(loaded, 0, sizeof *loaded);
    TRY(driver(cuCtxGetCurrent(&loaded->context), doing, error));
    if (!loaded->context) return fail(error, TILE_BAD_DEVICE, "this thread has no current context");
    TRY(driver(cuCtxGetDevice(&loaded->device), doing, error));
    TRY(driver(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, loaded->device), doing, error));
    TRY(driver(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, loaded->device), doing, error));
    if (major * 10 + minor < TARGET || (ONLY_TARGET && major * 10 + minor != TARGET))
        return fail(error, TILE_BAD_DEVICE, "the GPU is sm_%d%d, and the code is for sm_%d%s", major, minor,
                    TARGET, ONLY_TARGET ? " alone" : " or newer");
    TRY(driver_with_log(cuModuleLoadDataEx(&module, ptx, 2, options, values), "compiling PTX", log, error));
    loaded->module = module;
    status = prepare(loaded, error);
    if (status != TILE_OK) unload(loaded);
    return status;
}

/* Checks that every kernel needs */

typedef struct {
    const char *name;
    const tile_tensor *tensor;
    tile_type type;
    int elem_bytes, rank;
    bool written;
    /* Set by `measure`: the address of its lowest byte, and how many there are up to its highest. */
    uint64_t start, bytes;
} operand;

static tile_status check_context(const tile_loaded *loaded, tile_error *error) {
    void *current = NULL;
    if (!loaded || !loaded->function) return fail(error, TILE_BAD_ARGUMENT, "`kernel` is not loaded");
    TRY(driver(cuCtxGetCurrent(&current), "finding the context", error));
    if (current != loaded->context)
        return fail(error, TILE_BAD_DEVICE, "the current context is not the one that it was loaded in");
    return TILE_OK;
}

static const char *type_name(tile_type type) {
    static const char *const names[] = {"bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64",
                                        "e4m3", "e5m2", "f16", "bf16", "f32", "f64"};
    return type >= TILE_BOOL && type <= TILE_F64 ? names[type - TILE_BOOL] : "no known type";
}

static uint64_t magnitude(int64_t stride) {
    return stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
}

/* The bytes from the first position of an axis to its last. */
static uint64_t reach(const operand *it, int axis) {
    return (uint64_t)(it->tensor->shape[axis] - 1) * magnitude(it->tensor->strides[axis]) * (uint64_t)it->elem_bytes;
}

static tile_status measure(operand *it, tile_error *error) {
    const tile_tensor *tensor = it->tensor;
    uint64_t below = 0, dense = (uint64_t)it->elem_bytes;
    bool is_empty = false;
    if (tensor->type != it->type)
        return fail(error, TILE_BAD_ARGUMENT, "`%s` holds %s, and must hold %s", it->name,
                    type_name(tensor->type), type_name(it->type));
    if (tensor->rank != it->rank)
        return fail(error, TILE_BAD_ARGUMENT, "`%s` has rank %d, and must have rank %d", it->name,
                    tensor->rank, it->rank);
    for (int axis = 0; axis < it->rank; axis++) {
        int64_t extent = tensor->shape[axis];
        if (extent < 0)
            return fail(error, TILE_BAD_ARGUMENT, "`%s.shape[%d]` is %" PRId64 ", and must be at least 0",
                        it->name, axis, extent);
        if (extent > INT64_MAX / (int64_t)dense)
            return fail(error, TILE_BAD_ARGUMENT, "`%s` is too large: it has 2^63 bytes or more", it->name);
        if (extent == 0) is_empty = true;
        else dense *= (uint64_t)extent;
    }
    if (is_empty) return TILE_OK;
    it->bytes = (uint64_t)it->elem_bytes;
    for (int axis = 0; axis < it->rank; axis++) {
        uint64_t steps = (uint64_t)(tensor->shape[axis] - 1) * (uint64_t)it->elem_bytes;
        if (steps > 0 && magnitude(tensor->strides[axis]) > ((uint64_t)INT64_MAX - it->bytes) / steps)
            return fail(error, TILE_BAD_ARGUMENT, "`%s` is too large: it spans 2^63 bytes or more", it->name);
        it->bytes += reach(it, axis);
        if (tensor->strides[axis] < 0) below += reach(it, axis);
    }
    it->start = tensor->address - below;
    if (tensor->address == 0) return fail(error, TILE_BAD_ARGUMENT, "`%s.address` is null", it->name);
    if (below >= tensor->address || it->bytes > UINT64_MAX - it->start)
        return fail(error, TILE_BAD_ARGUMENT, "`%s` reaches beyond the ends of memory", it->name);
    return TILE_OK;
}

static tile_status check_home(const tile_loaded *loaded, const operand *it, tile_error *error) {
#ifdef TILE_TRUST_ADDRESSES
    (void)loaded, (void)it, (void)error;
#else
    int attributes[] = {CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                        CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *context = NULL;
    int memory = 0, is_managed = 0, device = 0;
    void *values[] = {&context, &memory, &is_managed, &device};
    int status = cuPointerGetAttributes(4, attributes, values, it->tensor->address);
    TRY(driver_with_log(status, "looking up the address of a tensor", it->name, error));
    if (memory == 0)
        return fail(error, TILE_BAD_ARGUMENT, "`%s` is not in memory that the driver knows", it->name);
    /* Pinned and managed memory serve every GPU, and memory from a pool belongs to no context. */
    if (memory != CU_MEMORYTYPE_DEVICE || is_managed) return TILE_OK;
    if (device != loaded->device)
        return fail(error, TILE_BAD_ARGUMENT, "`%s` is on GPU %d, and the launch is on GPU %d", it->name,
                    device, loaded->device);
    if (context && context != loaded->context)
        return fail(error, TILE_BAD_ARGUMENT, "`%s` belongs to another context", it->name);
#endif
    return TILE_OK;
}

/* Whether some stride fails to step over all that the smaller ones reach. */
static bool overlaps_itself(const operand *it) {
    for (int axis = 0; axis < it->rank; axis++) {
        uint64_t stride = magnitude(it->tensor->strides[axis]), inner = 0;
        if (it->tensor->shape[axis] == 1) continue;
        for (int other = 0; other < it->rank; other++)
            if (other != axis && magnitude(it->tensor->strides[other]) <= stride) inner += reach(it, other);
        if (stride * (uint64_t)it->elem_bytes <= inner) return true;
    }
    return false;
}

/* How many bytes from its start a tensor covers, when addresses are taken modulo a pitch. */
static uint64_t width(const operand *it, uint64_t pitch) {
    uint64_t bytes = (uint64_t)it->elem_bytes;
    for (int axis = 0; axis < it->rank; axis++)
        if (magnitude(it->tensor->strides[axis]) * (uint64_t)it->elem_bytes % pitch != 0) bytes += reach(it, axis);
    return bytes;
}

/* Whether `b` keeps to the gaps that an axis of `a` leaves, as other columns of one matrix do. */
static bool interleaves(const operand *a, const operand *b) {
    for (int axis = 0; axis < a->rank; axis++) {
        uint64_t pitch = magnitude(a->tensor->strides[axis]) * (uint64_t)a->elem_bytes, gap;
        if (a->tensor->shape[axis] == 1 || pitch == 0) continue;
        gap = (b->start % pitch + pitch - a->start % pitch) % pitch;
        if (width(a, pitch) <= gap && width(b, pitch) <= pitch - gap) return true;
    }
    return false;
}

static bool may_overlap(const operand *a, const operand *b) {
    bool spans_meet = a->start < b->start + b->bytes && b->start < a->start + a->bytes;
    return spans_meet && !interleaves(a, b) && !interleaves(b, a);
}

HELPER tile_status check_tensors(const tile_loaded *loaded, operand *all, int count, tile_error *error) {
    for (operand *it = all; it < all + count; it++) {
        TRY(measure(it, error));
        if (it->bytes == 0) continue;
        TRY(check_home(loaded, it, error));
        if (it->written && overlaps_itself(it))
            return fail(error, TILE_BAD_ARGUMENT, "`%s` is written and may overlap itself: each stride "
                        "must exceed the reach of the smaller ones", it->name);
        for (const operand *other = all; other < it; other++)
            if ((it->written || other->written) && other->bytes > 0 && may_overlap(it, other))
                return fail(error, TILE_BAD_ARGUMENT, "`%s` is written and may overlap `%s`",
                            (it->written ? it : other)->name, (it->written ? other : it)->name);
    }
    return TILE_OK;
}

/* Checks that depend on the kernel */

static tile_status refuse(tile_error *error, const char *what, int64_t value, const char *demand) {
    return fail(error, TILE_BAD_ARGUMENT, "`%s` is %" PRId64 ", and must %s", what, value, demand);
}

HELPER tile_status refuse_pair(tile_error *error, const char *what, int64_t value, const char *demand,
                               int64_t other, const char *because) {
    return fail(error, TILE_BAD_ARGUMENT, "`%s` is %" PRId64 ", and must %s, which is %" PRId64 ": %s", what,
                value, demand, other, because);
}

static bool within(int64_t value, int64_t least, int64_t most) {
    return least <= value && value <= most;
}

HELPER int64_t f32_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HELPER int64_t f64_bits(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Launching */

static int64_t tiles(int64_t extent, int64_t tile) {
    return extent / tile + (extent % tile != 0);
}

#if MAPS > 0
typedef struct {
    _Alignas(128) uint64_t words[16];
} tensor_map;

static tile_status encode(tensor_map *map, const tile_tensor *tensor, int elem_bytes, uint32_t rank,
                          const int *axes, const uint32_t *box_sizes, int swizzle_bytes, int rounds_to_tf32,
                          const char *doing, tile_error *error) {
    static const uint32_t steps[5] = {1, 1, 1, 1, 1};
    uint64_t extents[5] = {0}, strides_bytes[5] = {0};
    /* CUtensorMapDataType has UINT8 and UINT16 from 0, and UINT64 at 4. Swizzles count from 1. */
    int word = rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    int type = elem_bytes == 4 ? word : elem_bytes / 2;
    int swizzle = swizzle_bytes == 128 ? 3 : swizzle_bytes / 32;
    for (uint32_t at = 0; at < rank; at++) {
        extents[at] = (uint64_t)tensor->shape[axes[at]];
        /* An axis of one position may have any stride, and a map needs an aligned one. */
        strides_bytes[at] = extents[at] == 1 ? 0 : (uint64_t)tensor->strides[axes[at]] * (uint64_t)elem_bytes;
    }
    return driver(cuTensorMapEncodeTiled(map, type, rank, (void *)(uintptr_t)tensor->address, extents,
                                         strides_bytes + 1, box_sizes, steps,
                                         CU_TENSOR_MAP_INTERLEAVE_NONE,
                                         swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                  doing, error);
}
#endif

/* A kernel that takes the grid's sizes as parameters finds its programs itself. If it is persistent, it
 * gets the fewest blocks that finish in the fewest waves, but in clusters a spare for each program too. If not,
 * it gets a block for each program, in rows of equal length that keep within CUDA's limits. */
HELPER tile_status dispatch(const tile_loaded *loaded, void *stream, const int64_t programs[3], void **params,
                            tile_error *error) {
    int64_t x = programs[0], y = programs[1], z = programs[2];
    if (x > MAX_PROGRAMS / y / z)
        return fail(error, TILE_BAD_ARGUMENT, "the grid is %" PRId64 " by %" PRId64 " by %" PRId64 ", and the "
                    "limit of %s is %" PRId64 " programs%s", x, y, z, PERSISTENT ? "a persistent kernel" : "a launch",
                    MAX_PROGRAMS, PERSISTENT ? ", so export from a larger grid" : "");
    if (PERSISTENT > 0) {
        int64_t tasks = tiles(x * y * z, PERSISTENT);
        int64_t most = loaded->resident_blocks < tasks * CLUSTER ? loaded->resident_blocks : tasks * CLUSTER;
        x = CLUSTER == 1 ? tiles(tasks, tiles(tasks, most)) : tiles(most, CLUSTER) * CLUSTER;
        y = z = 1;
    } else if (TAKES_GRID) {
        int64_t all = x * y * z, rows = tiles(all, INT32_MAX);
        z = tiles(rows, 65535);
        y = tiles(rows, z);
        x = tiles(all, y * z);
    }
    return driver(cuLaunchKernel(loaded->function, (unsigned)x, (unsigned)y, (unsigned)z, THREADS, 1, 1,
                                 SHARED_BYTES, stream, params, NULL),
                  "the launch", error);
}
