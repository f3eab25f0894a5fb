// The nearest centre of each point, in 64 dimensions.

extern "C" __global__ void run(const float* __restrict__ points, const float* __restrict__ centres,
                               long long* labels, int n, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float p[64], best = 1e38f;
    for (int d = 0; d < 64; d++) p[d] = points[i * 64 + d];
    int label = 0;
    for (int c = 0; c < count; c++) {
        float sum = 0;
#pragma unroll
        for (int d = 0; d < 64; d++) {
            float gap = p[d] - centres[c * 64 + d];
            sum += gap * gap;
        }
        if (sum < best) {
            best = sum;
            label = c;
        }
    }
    labels[i] = label;
}
