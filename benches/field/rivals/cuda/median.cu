// A 3 x 3 median filter. The caller defines T as the type in memory and V as that in registers.

__device__ V middle(V a, V b, V c) { return max(min(a, b), min(max(a, b), c)); }

extern "C" __global__ void run(const T* __restrict__ image, T* __restrict__ out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    V low[3], mid[3], high[3];
    for (int d = 0; d < 3; d++) {
        const T* row = image + min(max(y + d - 1, 0), n - 1) * n;
        V a = row[max(x - 1, 0)], b = row[x], c = row[min(x + 1, n - 1)];
        low[d] = min(min(a, b), c);
        mid[d] = middle(a, b, c);
        high[d] = max(max(a, b), c);
    }
    out[y * n + x] = middle(max(max(low[0], low[1]), low[2]), middle(mid[0], mid[1], mid[2]),
                            min(min(high[0], high[1]), high[2]));
}
