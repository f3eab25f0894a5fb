// Rotates and scales an RGB image, with bilinear sampling.

#define AT(i, j) \
    ((unsigned)(i) < n && (unsigned)(j) < n ? (float)image[((i) * n + (j)) * 3 + c] : 0.f)

extern "C" __global__ void run(const unsigned char* __restrict__ image,
                               unsigned char* __restrict__ out, int n, float cs, float sn,
                               float left, float top) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    float sx = cs * x - sn * y + left, sy = sn * x + cs * y + top, fx = sx - floorf(sx),
          fy = sy - floorf(sy);
    int i = floorf(sy), j = floorf(sx);
    for (int c = 0; c < 3; c++) {
        float upper = AT(i, j) + fx * (AT(i, j + 1) - AT(i, j)),
              lower = AT(i + 1, j) + fx * (AT(i + 1, j + 1) - AT(i + 1, j));
        out[(y * n + x) * 3 + c] = upper + fy * (lower - upper) + 0.5f;
    }
}
