/* A block takes a tile of one item's rows, as one run of values. One pass finds the peaks, and another applies them. */
#include "common.cuh"

constexpr int BATCH = 8; /* Loads that a thread has under way at once */

struct Run {
    int item, count;
    int64_t start;

    INLINE Run(const Item *items, int items_count, int width, int tile_rows) {
        const Tile tile = find_tile(items, items_count, blockIdx.x, tile_rows);
        const int64_t first = tile.number * tile_rows;
        item = tile.item, start = (items[item].start + first) * width;
        count = max64(0, min64(tile_rows, items[item].size - first)) * width;
    }

    /* Calls visit(index in the packed array, value) for this thread's share. */
    template <class Visit> INLINE void each(const float *data, Visit visit) const {
        for (int at = threadIdx.x; at < count; at += BATCH * blockDim.x) {
            float values[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                values[i] = at + i * blockDim.x < count ? data[start + at + i * blockDim.x] : 0;
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (at + i * blockDim.x < count) visit(start + at + i * blockDim.x, values[i]);
        }
    }
};

/* Unsigned numbers in the order of the floats that they stand for, so that atomicMax can start from zero. */
INLINE uint32_t rank_of(float x) { return __float_as_uint(x) ^ (__float_as_int(x) >> 31 | 0x80000000u); }
INLINE float with_rank(uint32_t rank) { return __uint_as_float(rank ^ (~(int)rank >> 31 | 0x80000000u)); }

extern "C" __global__ void find_peaks(const Item *items, int count, int width, int tile_rows, const float *data,
                                      uint32_t *ranks) {
    const Run run(items, count, width, tile_rows);
    float peak = -3.4e38f;
    run.each(data, [&](int64_t, float x) { peak = fmaxf(peak, x); });
    peak = warp_max(peak);
    if (threadIdx.x % 32 == 0) atomicMax(ranks + run.item, rank_of(peak));
}

/* `peaks` is by slot. If it is null, `ranks` has them by item. */
extern "C" __global__ void peak_floor(const Item *items, int count, int width, int tile_rows, const float *data,
                                      const uint32_t *ranks, const float *peaks, float depth, float *out) {
    const Run run(items, count, width, tile_rows);
    const float floor = (peaks ? peaks[items[run.item].slot] : with_rank(ranks[run.item])) - depth;
    run.each(data, [&](int64_t at, float x) { out[at] = fmaxf(x, floor); });
}
