#include "counts.cuh"
#include "strips.cuh"

/* A block for each item gives each row its place among the item's kept rows, or -1, and counts those. */
extern "C" __global__ void place_rows(const Item *items, const float *data, int dim, int64_t *places, int64_t *sizes) {
    const Item item = items[blockIdx.x];
    int64_t kept = 0;
    for (int64_t at = 0; at < item.size; at += blockDim.x) {
        const int64_t t = at + threadIdx.x;
        const bool marked = t < item.size && data[(item.start + t + 1) * dim - 1] != 0;
        const int64_t place = marked_before(marked, kept);
        if (t < item.size) places[item.start + t] = marked ? place : -1;
    }
    if (threadIdx.x == 0) sizes[blockIdx.x] = kept;
}

/* The device's items still plan an output row for each input row, so the strips cover the input. */
extern "C" __global__ void keep_marked(const Item *items, int count, int64_t tiles, int width, const float *data,
                                       const int64_t *places, const int64_t *starts, float *out) {
    const Strip strip(items, count, tiles, width);
    if (strip.rows <= 0) return;
    const int64_t first = items[strip.item].start + strip.row;
    out += starts[strip.item] * width + strip.column;
#pragma unroll 4
    for (int64_t row = first; row < first + strip.rows; row++)
        if (const int64_t place = __ldg(places + row); place >= 0)
            out[place * width] = __ldg(data + row * (width + 1) + strip.column);
}
