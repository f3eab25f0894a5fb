// The payoff of an Asian option. A thread takes one path, and draws from Philox.
// The caller defines SINCOS as `sincosf` or `__sincosf`.

extern "C" __global__ void run(float* payoff, int n, unsigned seed, int quads, float drift,
                               float vol) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float price = 100, sum = 0;
    for (int quad = 0; quad < quads; quad++) {
        unsigned long long at = (unsigned long long)i * quads + quad;
        unsigned c[4] = {(unsigned)at, (unsigned)(at >> 32), 0, 0}, k0 = seed, k1 = 0;
#pragma unroll
        for (int round = 0; round < 10; round++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
            unsigned long long p = 0xD2511F53ull * c[0], q = 0xCD9E8D57ull * c[2];
            c[0] = (q >> 32) ^ c[1] ^ k0;
            c[1] = q;
            c[2] = (p >> 32) ^ c[3] ^ k1;
            c[3] = p;
        }
#pragma unroll
        for (int pair = 0; pair < 4; pair += 2) {
            float radius = sqrtf(-2 * logf(c[pair] * 0x1p-32f + 0x1p-33f)), s, t;
            SINCOS(c[pair + 1] * (6.2831853f * 0x1p-32f), &s, &t);
            price *= expf(drift + vol * radius * s);
            sum += price;
            price *= expf(drift + vol * radius * t);
            sum += price;
        }
    }
    payoff[i] = fmaxf(sum / (4 * quads) - 100, 0);
}
