// Sums values by key in a hash table with linear probing. An empty slot holds -1.

extern "C" __global__ void run(const int* keys, const float* values, int* slots, float* sums, int n,
                               int last) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int key = keys[i];
    unsigned slot = (key * 2654435761u >> 8) & last;
    for (int found; (found = atomicCAS(slots + slot, -1, key)) != -1 && found != key;)
        slot = (slot + 1) & last;
    atomicAdd(sums + slot, values[i]);
}
