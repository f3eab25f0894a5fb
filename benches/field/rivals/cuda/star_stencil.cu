// A star stencil on a cube, with zeros outside. The caller defines the element type T, the radius
// R, the weight CENTRE, the WEIGHTS at each distance, and MARCHING. With MARCHING a thread walks
// through 32 planes, and keeps its column in registers.

#define AT(z, y, x) \
    ((unsigned)(z) < n && (unsigned)(y) < n && (unsigned)(x) < n ? u[((z) * n + (y)) * n + (x)] \
                                                                 : T(0))

extern "C" __global__ void run(const T* __restrict__ u, T* __restrict__ out, int n) {
    const T centre = CENTRE, w[R] = {WEIGHTS};
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
#if MARCHING
    int first = blockIdx.z * 32;
    T line[2 * R + 1];
#pragma unroll
    for (int d = 1; d <= 2 * R; d++) line[d] = AT(first + d - 1 - R, y, x);
    for (int z = first; z < min(first + 32, n); z++) {
#pragma unroll
        for (int d = 0; d < 2 * R; d++) line[d] = line[d + 1];
        line[2 * R] = AT(z + R, y, x);
        T sum = centre * line[R];
#pragma unroll
        for (int d = 1; d <= R; d++)
            sum += w[d - 1] * (line[R - d] + line[R + d] + AT(z, y - d, x) + AT(z, y + d, x) +
                               AT(z, y, x - d) + AT(z, y, x + d));
        out[(z * n + y) * n + x] = sum;
    }
#else
    int z = blockIdx.z;
    T sum = centre * u[(z * n + y) * n + x];
#pragma unroll
    for (int d = 1; d <= R; d++)
        sum += w[d - 1] * (AT(z - d, y, x) + AT(z + d, y, x) + AT(z, y - d, x) + AT(z, y + d, x) +
                           AT(z, y, x - d) + AT(z, y, x + d));
    out[(z * n + y) * n + x] = sum;
#endif
}
