// Sums values by 100 keys in shared memory first. It needs blocks of 256 threads.

extern "C" __global__ void run(const int* keys, const float* values, float* sums, int n) {
    __shared__ float own[256];
    own[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256)
        atomicAdd(own + keys[i], values[i]);
    __syncthreads();
    if (threadIdx.x < 100) atomicAdd(sums + threadIdx.x, own[threadIdx.x]);
}
