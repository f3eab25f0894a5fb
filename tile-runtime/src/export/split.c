/* Splitting the first loop of each program in the last wave */

int cuMemAllocAsync(unsigned long long *address, size_t bytes, void *stream);
int cuMemsetD8Async(unsigned long long address, unsigned char byte, size_t bytes, void *stream);
int cuMemFreeAsync(unsigned long long address, void *stream);

enum { CUDA_ERROR_OUT_OF_MEMORY = 2, CUDA_ERROR_NOT_SUPPORTED = 801 };

typedef struct {
    int64_t whole, tasks;
    /* The counters, and the rows of each state. All are 0 if no program is split. */
    uint64_t workspace[1 + STATES];
} split_launch;

/* Each launch takes its own workspace from the stream's pool, so that streams and graphs can run the
 * kernel at once. If there is no room, or no pool, every program stays whole. */
static tile_status begin_split(const tile_loaded *loaded, void *stream, const int64_t programs[3],
                               split_launch *split, tile_error *error) {
    int64_t all = programs[0] * programs[1] * programs[2];
    int64_t wave = loaded->resident_blocks < COUNTERS ? loaded->resident_blocks : COUNTERS;
    int64_t whole = (all - 1) / wave * wave, rows = (all - whole) * PARTS;
    uint64_t offsets[2 + STATES] = {0, COUNTERS * sizeof(uint32_t)};
    unsigned long long address = 0;
    int status;
    *split = (split_launch){all, all, {0}};
    if (all > MAX_TASKS / 2)
        return fail(error, TILE_BAD_ARGUMENT, "the grid has %" PRId64 " programs, and the limit of a split kernel "
                    "is %d, so export with `splits` of 1", all, MAX_TASKS / 2);
    for (int at = 0; at < STATES; at++)
        offsets[at + 2] = offsets[at + 1] + (uint64_t)tiles(rows * (int64_t)row_bytes[at], ALIGN_BYTES) * ALIGN_BYTES;
    status = cuMemAllocAsync(&address, offsets[1 + STATES], stream);
    if (status == CUDA_ERROR_OUT_OF_MEMORY || status == CUDA_ERROR_NOT_SUPPORTED) return TILE_OK;
    TRY(driver(status, "allocating the workspace", error));
    status = cuMemsetD8Async(address, 0, offsets[1], stream);
    if (status != 0) cuMemFreeAsync(address, stream);
    split->whole = whole;
    split->tasks = whole + rows;
    for (int at = 0; at <= STATES; at++) split->workspace[at] = address + offsets[at];
    return driver(status, "clearing the workspace", error);
}

static tile_status dispatch_split(const tile_loaded *loaded, void *stream, const split_launch *split,
                                  void **params, tile_error *error) {
    int64_t blocks = PERSISTENT > 0 && split->tasks > loaded->resident_blocks ? loaded->resident_blocks : split->tasks;
    int launched = cuLaunchKernel(loaded->function, (unsigned)blocks, 1, 1, THREADS, 1, 1, SHARED_BYTES, stream,
                                  params, NULL);
    int freed = split->workspace[0] ? cuMemFreeAsync(split->workspace[0], stream) : 0;
    TRY(driver(launched, "the launch", error));
    return driver(freed, "freeing the workspace", error);
}
