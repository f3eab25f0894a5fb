// CUB's algorithms behind C functions, for `cub.py`. As in CUB, a call whose `scratch` is null only
// writes how many bytes it needs. Each gives a `cudaError_t`.

#include <cstdint>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

struct IsPositive {
    __device__ bool operator()(float x) const { return x > 0; }
};

extern "C" {

int cub_sum(void* scratch, size_t* bytes, int n, cudaStream_t stream, const float* x, float* out) {
    return cub::DeviceReduce::Sum(scratch, *bytes, x, out, n, stream);
}

int cub_scan(void* scratch, size_t* bytes, int n, cudaStream_t stream, const float* x, float* out) {
    return cub::DeviceScan::InclusiveSum(scratch, *bytes, x, out, n, stream);
}

int cub_sort_pairs(void* scratch, size_t* bytes, int n, cudaStream_t stream, const int32_t* keys,
                   const int64_t* values, int32_t* out_keys, int64_t* out_values) {
    return cub::DeviceRadixSort::SortPairs(scratch, *bytes, keys, out_keys, values, out_values, n,
                                           0, 32, stream);
}

int cub_histogram(void* scratch, size_t* bytes, int n, cudaStream_t stream, const uint8_t* x,
                  int* counts) {
    return cub::DeviceHistogram::HistogramEven(scratch, *bytes, x, counts, 257, 0, 256, n, stream);
}

int cub_select(void* scratch, size_t* bytes, int n, cudaStream_t stream, const float* x, float* out,
               int* count) {
    return cub::DeviceSelect::If(scratch, *bytes, x, out, count, n, IsPositive(), stream);
}

const char* cub_error(int code) { return cudaGetErrorString(static_cast<cudaError_t>(code)); }
}
