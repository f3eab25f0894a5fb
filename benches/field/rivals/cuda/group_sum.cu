// Sums values by key, with one atomic in global memory for each value.

extern "C" __global__ void run(const int* keys, const float* values, float* sums, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(sums + keys[i], values[i]);
}
