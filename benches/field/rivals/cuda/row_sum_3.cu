// The sum of each row of three columns.

extern "C" __global__ void run(const float* __restrict__ x, float* __restrict__ out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[3 * i] + x[3 * i + 1] + x[3 * i + 2];
}
