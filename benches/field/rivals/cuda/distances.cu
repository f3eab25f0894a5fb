// All distances between two sets of points, in blocks of 16 x 16 threads.
// The caller defines D as the number of dimensions.

extern "C" __global__ void run(const float* __restrict__ a, const float* __restrict__ b,
                               float* __restrict__ out, int n) {
    __shared__ float left[16][D + 1], right[16][D + 1];
    int x = threadIdx.x, y = threadIdx.y;
    for (int d = x; d < D; d += 16) {
        left[y][d] = a[(blockIdx.y * 16 + y) * D + d];
        right[y][d] = b[(blockIdx.x * 16 + y) * D + d];
    }
    __syncthreads();
    float sum = 0;
    for (int d = 0; d < D; d++) {
        float gap = left[y][d] - right[x][d];
        sum += gap * gap;
    }
    out[(blockIdx.y * 16 + y) * n + blockIdx.x * 16 + x] = sqrtf(sum);
}
