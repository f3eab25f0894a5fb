/* `run SIZE LAUNCHES` squares the bf16 matrix in the file `input` on the first GPU, writes the file
 * `output`, and prints the microseconds of one launch. */
#include "matmul/tile_matmul.h"
#include <stdio.h>
#include <stdlib.h>

/* A program that has cuda.h includes that instead. */
int cuInit(unsigned flags);
int cuDeviceGet(int *device, int ordinal);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuStreamCreate(void **stream, unsigned flags);
int cuMemAlloc_v2(uint64_t *address, size_t bytes);
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes);
int cuEventCreate(void **event, unsigned flags);
int cuEventRecord(void *event, void *stream);
int cuEventSynchronize(void *event);
int cuEventElapsedTime(float *milliseconds, void *start, void *end);

static tile_error error;

#define CHECK(call)                                                                \
    do {                                                                           \
        int status = (int)(call);                                                  \
        if (status != 0) {                                                         \
            fprintf(stderr, "%s gave %d. %s\n", #call, status, error.message);     \
            return 1;                                                              \
        }                                                                          \
    } while (0)

int main(int count, char **words) {
    CHECK(count != 3);
    int64_t size = atoll(words[1]);
    int launches = atoi(words[2]), device;
    size_t bytes = (size_t)(size * size) * 2;
    void *host = malloc(bytes), *context, *stream, *events[2];
    FILE *input = fopen("input", "rb"), *output = fopen("output", "wb");
    CHECK(!host || !input || !output || fread(host, 1, bytes, input) != bytes);

    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, 0));
    tile_tensor a = {0, TILE_BF16, 2, {size, size}, {size, 1}}, b = a, c = a;
    CHECK(cuMemAlloc_v2(&a.address, bytes));
    CHECK(cuMemAlloc_v2(&b.address, bytes));
    CHECK(cuMemAlloc_v2(&c.address, bytes));
    CHECK(cuMemcpyHtoD_v2(a.address, host, bytes));
    CHECK(cuMemcpyHtoD_v2(b.address, host, bytes));

    tile_matmul_kernel kernel;
    CHECK(tile_matmul_load(&kernel, &error));
    for (int batch = 0; batch < 2; batch++) {
        CHECK(cuEventCreate(&events[batch], 0));
        for (int launch = 0; launch < launches; launch++)
            CHECK(tile_matmul_launch(&kernel, stream, a, b, c, &error));
        CHECK(cuEventRecord(events[batch], stream));
    }
    float milliseconds = 0;
    CHECK(cuEventSynchronize(events[1]));
    CHECK(cuEventElapsedTime(&milliseconds, events[0], events[1]));
    tile_matmul_unload(&kernel);

    CHECK(cuMemcpyDtoH_v2(host, c.address, bytes));
    CHECK(fwrite(host, 1, bytes, output) != bytes || fclose(output) != 0);
    printf("%f\n", milliseconds * 1e3 / launches);
    return 0;
}
