#include "counts.cuh"

constexpr int THREADS = 256;

/* A block for each utterance. `loud_before` has room for one more count than each utterance has frames. */
extern "C" __global__ void vad(const Item *items, const float *energies, double threshold, double mean_scale,
                               int64_t context, float proportion, int64_t *loud_before, float *out) {
    __shared__ double sums[THREADS];
    const Item item = items[blockIdx.x];
    const float *energy = energies + item.start;
    loud_before += item.start + blockIdx.x;

    double sum = 0;
    for (int64_t t = threadIdx.x; t < item.size; t += THREADS) sum += energy[t];
    sums[threadIdx.x] = sum;
    __syncthreads();
    for (int half = THREADS / 2; half; half /= 2) {
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
        __syncthreads();
    }
    const float least = threshold + mean_scale * (sums[0] / max64(item.size, 1));

    for (int64_t at = 0, loud = 0; at <= item.size; at += THREADS) {
        const int64_t t = at + threadIdx.x, before = marked_before(t < item.size && energy[t] > least, loud);
        if (t <= item.size) loud_before[t] = before;
    }
    __syncthreads();
    for (int64_t t = threadIdx.x; t < item.size; t += THREADS) {
        const int64_t start = max64(t - context, 0), end = min64(t + context + 1, item.size);
        out[item.out_start + t] = loud_before[end] - loud_before[start] >= (float)(end - start) * proportion;
    }
}
