/* A warp takes 32 rows of one item. Each lane works out one row's source and whether it is masked; then the lanes go
 * across the columns, and get those by shuffles. */
#include "sums_of_items.cuh"

#include "../mask.h"

struct Frames : WarpTile<SUMMED_ROWS> {
    using WarpTile::WarpTile;

    INLINE const float *row(const float *data, int dim) const { return data + (item.start + first - item.seen) * dim; }
};

extern "C" __global__ void sum_values(const Item *items, int count, const float *data, int dim, Sums *sums) {
    const Frames tile(items, count);
    const float *x = tile.row(data, dim);
    float sum = 0;
#pragma unroll 8
    for (int at = threadIdx.x % 32; at < tile.count * dim; at += 32) sum += __ldg(x + at);
    add_to(sums[tile.index][0], sum);
}

INLINE bool is_masked(const Band *bands, int count, double at) {
    bool masked = false;
    for (int i = 0; i < count; i++) masked |= at >= bands[i].first && at < bands[i].end;
    return masked;
}

/* Without `sums`, masked values become zero. */
extern "C" __global__ void mask(const Item *items, int count, const float *data, int dim, const double *params,
                                int column_masks, int row_masks, const Sums *sums, float *out) {
    constexpr int BATCH = 8; /* Rows whose loads are under way together */
    const Frames tile(items, count);
    if (!tile.count) return;
    const Warp *warp = (const Warp *)(params + (int64_t)tile.index * (4 + 2 * (column_masks + row_masks)));
    const Band *columns = (const Band *)(warp + 1);
    const float value = sums ? total_of(sums[tile.index][0]) / (warp->length * dim) : 0;
    const int lane = threadIdx.x % 32;
    const double t = tile.first + min64(lane, tile.count - 1), position = warped(*warp, t);
    const int source = (int64_t)position - tile.first;
    const float share = position - floor(position);
    const unsigned masked_rows = __ballot_sync(ALL_LANES, is_masked(columns + column_masks, row_masks, t));
    out += (tile.item.out_start + tile.first - tile.item.done) * dim;
    for (int column = lane; column - lane < dim; column += 32) {
        const unsigned masked = column >= dim || is_masked(columns, column_masks, column) ? ALL_LANES : masked_rows;
        for (int row = 0; row < tile.count; row += BATCH) {
            float low[BATCH], high[BATCH], shares[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const float *x = tile.row(data, dim) + (int64_t)__shfl_sync(ALL_LANES, source, row + i) * dim + column;
                const bool is_kept = !(masked >> (row + i) & 1);
                shares[i] = __shfl_sync(ALL_LANES, share, row + i) * is_kept;
                low[i] = is_kept ? __ldg(x) : value, high[i] = shares[i] ? __ldg(x + dim) : 0;
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (column < dim && row + i < tile.count)
                    out[(row + i) * dim + column] = shares[i] ? low[i] + shares[i] * (high[i] - low[i]) : low[i];
        }
    }
}
