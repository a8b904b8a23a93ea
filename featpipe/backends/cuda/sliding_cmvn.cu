#include "sums.cuh"

#ifndef NORM_VARS
#define NORM_VARS 1
#endif

/* A thread for each (run of `restart` frames, column). It goes through the run's earlier frames too, for their bits. */
extern "C" __global__ void __launch_bounds__(256, 2) /* With more threads, prefetched rows would be evicted. */
sliding_cmvn(const Item *items, int count, int64_t tiles, const float *data, const float *history, int kept, int dim,
             int before, int after, int least, int restart, double variance_floor, float *out, int *flags) {
    const int64_t number = thread_index() / dim;
    const int column = thread_index() % dim;
    if (number >= tiles) return;
    const Tile tile = find_tile<&Item::out_start>(items, count, number, restart, 2);
    const Item item = items[tile.item];
    const Rows<float> input(item, data, history, kept, dim);
    auto sum_of = [&](int64_t from, int64_t to) {
        Sums sums;
        for (int64_t run; from < to; from += run) {
            const float *x = input.row(from) + column;
            run = min64(to - from, input.contiguous(from));
            down_column<false>(x, x, run, dim, [&](float value, float) { sums.add(value); });
        }
        return sums;
    };
    /* A chunk that yields any frame has all of its rows in some window, and is checked there. */
    if (!item.out_size && !tile.number && !isfinite(sum_of(input.seen, input.length).values))
        atomicOr(flags + tile.item, NOT_FINITE);
    const int64_t first = (item.done / restart + tile.number) * restart;
    const int64_t stop = min64(first + restart, item.done + item.out_size);
    if (stop <= max64(first, item.done)) return;

    auto end_of = [&](int64_t t) { return min64(max64(t + after, least), input.length); };
    auto start_of = [&](int64_t t) { return max64(t - before - (max64(t + after, least) - end_of(t)), 0); };
    int64_t low = start_of(first), high = end_of(first);
    Sums sums = sum_of(low, high);
    out += (item.out_start + max64(first - item.done, 0)) * dim + column;

    /* From frame to frame, each edge of the window stays or moves by one row. It goes on so for a whole stretch. */
    for (int64_t t = first; t < stop;) {
        const bool enters = end_of(t) > high, leaves = start_of(t) > low, emits = t >= item.done;
        int stretch = t == first ? 1 : stop - t;
        auto at_most = [&](int64_t frames) { stretch = frames > 0 ? min64(stretch, frames) : stretch; };
        at_most(least - after + 1 - t), at_most(input.length - after + 1 - t);
        at_most(before + max64(least - input.length, 0) + 1 - t), at_most(item.done - t);
        at_most(enters * input.contiguous(high)), at_most(leaves * input.contiguous(low));
        at_most(emits * input.contiguous(t));

        const float *entering = input.row(high) + column, *leaving = input.row(low) + column;
        const float *centre = input.row(t) + column;
        double frames = high - low;
        const double growth = enters - leaves;
        for (int left = stretch; left > 0; left -= UNROLL) {
            if (left >= AHEAD + UNROLL) {
                const int ahead = AHEAD * dim + (UNROLL - 1) * column;
                if (enters) prefetch(entering + ahead);
                if (leaves) prefetch(leaving + ahead);
                if (emits) prefetch(centre + ahead);
            }
            float added[UNROLL], removed[UNROLL], x[UNROLL];
#pragma unroll
            for (int i = 0; i < UNROLL; i++) {
                added[i] = enters && i < left ? __ldg(entering + i * dim) : 0;
                removed[i] = leaves && i < left ? __ldg(leaving + i * dim) : 0;
                x[i] = emits && i < left ? __ldg(centre + i * dim) : 0;
            }
            entering += UNROLL * dim, leaving += UNROLL * dim, centre += UNROLL * dim;
#pragma unroll
            for (int i = 0; i < UNROLL; i++) {
                sums.add(added[i]), sums.remove(removed[i]), frames += growth;
                const float y = normalised(x[i], sums, frames, NORM_VARS, variance_floor);
                if (emits && i < left) __stcs(out, frames > 1 ? y : 0), out += dim;
            }
        }
        t += stretch, high += enters * stretch, low += leaves * stretch;
    }
    if (!isfinite(sums.values)) atomicOr(flags + tile.item, NOT_FINITE);
}
