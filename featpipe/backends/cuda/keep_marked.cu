#include "counts.cuh"
#include "strips.cuh"

/* A block for each item gives each row its rank among the item's kept rows, or -1, and counts those. */
extern "C" __global__ void rank_rows(const Item *items, const float *data, int dim, int64_t *ranks, int64_t *sizes) {
    const Item item = items[blockIdx.x];
    int64_t kept = 0;
    for (int64_t at = 0; at < item.size; at += blockDim.x) {
        const int64_t t = at + threadIdx.x;
        const bool marked = t < item.size && data[(item.start + t + 1) * dim - 1] != 0;
        const int64_t rank = marked_before(marked, kept);
        if (t < item.size) ranks[item.start + t] = marked ? rank : -1;
    }
    if (threadIdx.x == 0) sizes[blockIdx.x] = kept;
}

/* The device's items still plan an output row for each input row, so the strips cover the input. */
extern "C" __global__ void keep_marked(const Item *items, int count, int64_t tiles, int width, const float *data,
                                       const int64_t *ranks, const int64_t *starts, float *out) {
    const Strip strip(items, count, tiles, width);
    if (strip.rows <= 0) return;
    const int64_t first = items[strip.item].start + strip.row;
    out += starts[strip.item] * width + strip.column;
#pragma unroll 4
    for (int64_t row = first; row < first + strip.rows; row++)
        if (const int64_t rank = __ldg(ranks + row); rank >= 0)
            out[rank * width] = __ldg(data + row * (width + 1) + strip.column);
}
