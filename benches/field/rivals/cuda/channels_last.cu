// From NCHW to NHWC, for three channels. The caller defines T as the element type.

extern "C" __global__ void run(const T* __restrict__ x, T* __restrict__ out, int pixels) {
    int p = blockIdx.x * blockDim.x + threadIdx.x, n = blockIdx.y;
    if (p < pixels)
        for (int c = 0; c < 3; c++) out[(n * pixels + p) * 3 + c] = x[(n * 3 + c) * pixels + p];
}
