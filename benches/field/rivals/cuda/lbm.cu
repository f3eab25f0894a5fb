// One step of a D2Q9 lattice Boltzmann fluid on a periodic grid. A thread takes one cell.

extern "C" __global__ void run(const float* __restrict__ f, float* __restrict__ out, int h, int w,
                               float omega) {
    const int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    if (x >= w) return;
    float p[9], rho = 0, ux = 0, uy = 0;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        p[q] = f[(q * h + (y - cy[q] + h) % h) * w + (x - cx[q] + w) % w];
        rho += p[q];
        ux += cx[q] * p[q];
        uy += cy[q] * p[q];
    }
    ux /= rho;
    uy /= rho;
    float rest = 1 - 1.5f * (ux * ux + uy * uy);
#pragma unroll
    for (int q = 0; q < 9; q++) {
        float cu = cx[q] * ux + cy[q] * uy, weight = q == 0 ? 4.f / 9 : q < 5 ? 1.f / 9 : 1.f / 36;
        out[(q * h + y) * w + x] =
            p[q] + omega * (weight * rho * (rest + 3 * cu + 4.5f * cu * cu) - p[q]);
    }
}
