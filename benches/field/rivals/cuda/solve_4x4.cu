// Solves 4 x 4 systems by elimination without pivoting, one for each thread.

struct __align__(16) M {
    float at[4][4];
};

struct __align__(16) V {
    float at[4];
};

extern "C" __global__ void run(const M* __restrict__ a, const V* __restrict__ b,
                               V* __restrict__ out, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t >= n) return;
    M m = a[t];
    V v = b[t];
#pragma unroll
    for (int p = 0; p < 4; p++)
        for (int i = p + 1; i < 4; i++) {
            float factor = m.at[i][p] / m.at[p][p];
            for (int j = p + 1; j < 4; j++) m.at[i][j] -= factor * m.at[p][j];
            v.at[i] -= factor * v.at[p];
        }
#pragma unroll
    for (int i = 3; i >= 0; i--) {
        for (int j = i + 1; j < 4; j++) v.at[i] -= m.at[i][j] * v.at[j];
        v.at[i] /= m.at[i][i];
    }
    out[t] = v;
}
