// The prices of European calls and puts, in f64.

__device__ double cdf(double d) { return 0.5 + 0.5 * erf(d * 0.7071067811865476); }

extern "C" __global__ void run(const double* spot, const double* strike, const double* years,
                               double* call, double* put, int n, double rate, double vol) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    double s = spot[i], k = strike[i], t = years[i], spread = vol * sqrt(t);
    double d1 = (log(s / k) + (rate + 0.5 * vol * vol) * t) / spread, owed = k * exp(-rate * t);
    double price = s * cdf(d1) - owed * cdf(d1 - spread);
    call[i] = price;
    put[i] = price - s + owed;
}
