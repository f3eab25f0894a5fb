// The escape time of each pixel of the Mandelbrot set.

extern "C" __global__ void run(int* out, int n, float step, int limit) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    float re = x * step - 2, im = y * step - 1.5f, a = 0, b = 0;
    int count = 0;
    while (count < limit && a * a + b * b <= 4) {
        float next = a * a - b * b + re;
        b = 2 * a * b + im;
        a = next;
        count++;
    }
    out[y * n + x] = count;
}
