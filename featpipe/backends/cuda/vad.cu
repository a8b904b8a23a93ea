#include "counts.cuh"

constexpr int THREADS = 256;

/* A block for each item. `loud_before` has room for one more count than the item's chunk and history have frames. */
extern "C" __global__ void vad(const Item *items, const float *energies, const float *history, int kept,
                               double threshold, double mean_scale, int64_t context, float proportion,
                               int64_t *loud_before, float *out) {
    __shared__ double sums[THREADS];
    const Item item = items[blockIdx.x];
    const float *energy = energies + item.start;
    loud_before += item.start + (int64_t)blockIdx.x * (kept + 1);

    double sum = 0;
    for (int64_t t = threadIdx.x; t < item.size; t += THREADS) sum += energy[t];
    sums[threadIdx.x] = sum;
    __syncthreads();
    for (int half = THREADS / 2; half; half /= 2) {
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
        __syncthreads();
    }
    const float least = threshold + mean_scale * (sums[0] / max64(item.size, 1));

    const Rows<float> input(item, energies, history, kept, 1);
    const int64_t first = max64(item.done - context, 0);
    for (int64_t at = first, loud = 0; at <= input.length; at += THREADS) {
        const int64_t t = at + threadIdx.x, before = marked_before(t < input.length && input.at(t) > least, loud);
        if (t <= input.length) loud_before[t - first] = before;
    }
    __syncthreads();
    for (int64_t row = threadIdx.x; row < item.out_size; row += THREADS) {
        const int64_t t = item.done + row, start = max64(t - context, 0), end = min64(t + context + 1, input.length);
        const int64_t loud = loud_before[end - first] - loud_before[start - first];
        out[item.out_start + row] = loud >= (float)(end - start) * proportion;
    }
}
