// Products of 4 x 4 matrices, one for each thread.

struct __align__(16) M {
    float at[4][4];
};

extern "C" __global__ void run(const M* __restrict__ a, const M* __restrict__ b,
                               M* __restrict__ out, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t >= n) return;
    M x = a[t], y = b[t], z = {};
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
            for (int s = 0; s < 4; s++) z.at[i][j] += x.at[i][s] * y.at[s][j];
    out[t] = z;
}
