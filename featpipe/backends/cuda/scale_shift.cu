#include "strips.cuh"

/* `values` has (2, width) for each slot if `by_slot`, else once. */
extern "C" __global__ void scale_shift(const Item *items, int count, int64_t tiles, int width, const float *data,
                                       const double *values, bool by_slot, float *out) {
    const Strip strip(items, count, tiles, width);
    if (strip.rows <= 0) return;
    const Item &item = items[strip.item];
    values += (by_slot ? item.slot * 2 * width : 0) + strip.column;
    const double scale = values[0], shift = values[width];
    const int64_t at = (item.out_start + strip.row) * width + strip.column;
    float x[STRIP_ROWS];
#pragma unroll
    for (int i = 0; i < STRIP_ROWS; i++) x[i] = i < strip.rows ? __ldg(data + at + i * width) : 0;
    strip.store(out + at, width, [&](int i) { return (float)fma((double)x[i], scale, shift); });
}
