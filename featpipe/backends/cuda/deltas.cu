#include "strips.cuh"

#ifndef HELD_CONTEXT
#define HELD_CONTEXT 4 /* The filters' context, if a strip's input fits in registers; else 0 */
#endif

/* Adds a tap's share to each row of a strip. A tap of zero reads nothing, so a NaN spreads no further than it must. */
template <class Read> INLINE void add_tap(float (&sums)[STRIP_ROWS], float tap, Read neighbour) {
    if (tap == 0) return;
#pragma unroll
    for (int i = 0; i < STRIP_ROWS; i++) sums[i] = fmaf(tap, neighbour(i), sums[i]);
}

/* A strip is in one of the `used` leading columns of the input, and goes through every filter. */
extern "C" __global__ void deltas(const Item *items, int count, int64_t tiles, int used, const float *data,
                                  const float *history, int kept, int dim, const float *taps, int filters, int context,
                                  float *out) {
    const Strip strip(items, count, tiles, used);
    if (strip.rows <= 0) return;
    const Item item = items[strip.item];
    const Rows<float> input(item, data, history, kept, dim);
    const int64_t first = item.done + strip.row - context;

    constexpr int HELD = STRIP_ROWS + 2 * HELD_CONTEXT;
    float x[HELD];
    if (HELD_CONTEXT && first >= input.seen && first + HELD <= input.length) {
        const float *from = input.chunk + (first - input.seen) * dim + strip.column;
#pragma unroll
        for (int i = 0; i < HELD; i++) x[i] = __ldg(from + i * dim);
    } else if (HELD_CONTEXT) {
#pragma unroll
        for (int i = 0; i < HELD; i++) x[i] = __ldg(input.clamped_row(first + i) + strip.column);
    }

    out += (item.out_start + strip.row) * filters * used + strip.column;
    for (int filter = 0; filter < filters; filter++, taps += 2 * context + 1, out += used) {
        float sums[STRIP_ROWS] = {};
        if (HELD_CONTEXT) {
#pragma unroll
            for (int tap = 0; tap <= 2 * HELD_CONTEXT; tap++)
                add_tap(sums, __ldg(taps + tap), [&](int i) { return x[tap + i]; });
        } else {
            for (int tap = 0; tap <= 2 * context; tap++)
                add_tap(sums, taps[tap], [&](int i) { return input.clamped_row(first + tap + i)[strip.column]; });
        }
        strip.store(out, filters * used, [&](int i) { return sums[i]; });
    }
}
