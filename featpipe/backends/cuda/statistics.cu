#include "sums.cuh"

constexpr int LOADED_TOGETHER = 16;

/* Calls add(load(i)) for each i below `count` in order, with several loads in flight. */
template <class Load, class Add> INLINE void in_order(int64_t count, Load load, Add add) {
    int64_t at = 0;
    for (; at + LOADED_TOGETHER <= count; at += LOADED_TOGETHER) {
        decltype(load(0)) values[LOADED_TOGETHER];
#pragma unroll
        for (int i = 0; i < LOADED_TOGETHER; i++) values[i] = load(at + i);
#pragma unroll
        for (int i = 0; i < LOADED_TOGETHER; i++) add(values[i]);
    }
    for (; at < count; at++) add(load(at));
}

/* A thread for each (block of rows, column). `partial` is (tiles, 2, dim). */
extern "C" __global__ void __launch_bounds__(256, 4) /* With fewer registers, loads would wait for each other. */
sum_blocks(const Item *items, int count, int64_t tiles, const float *data, int dim, int block, double *partial) {
    int64_t number = thread_index() / dim, column = thread_index() % dim;
    if (number >= tiles) return;
    Tile tile = find_tile(items, count, number, block);
    const Item &item = items[tile.item];
    int64_t at = tile.number * block;
    const float *x = data + (item.start + at) * dim + column;
    Sums sums;
    auto value_at = [&](int64_t t) { return __ldg(x + t * dim); };
    in_order(min64(block, item.size - at), value_at, [&](float value) { sums.add(value); });
    sums.store(partial + number * 2 * dim + column, dim);
}

/* A thread for each (item, column) adds the item's blocks in order. */
extern "C" __global__ void __launch_bounds__(256, 2)
fold_blocks(const Item *items, int count, const double *partial, int dim, int block, double *out, int *flags) {
    int64_t index = thread_index() / dim, column = thread_index() % dim;
    if (index >= count) return;
    const Item &item = items[index];
    double *stats = out + index * 2 * (dim + 1);
    Sums total = Sums::load(stats + column, dim + 1);
    partial += (item.start / block + index) * 2 * dim + column;
    auto sums_of = [&](int64_t number) { return Sums::load(partial + number * 2 * dim, dim); };
    in_order((item.size + block - 1) / block, sums_of, [&](Sums sums) { total.add(sums); });
    total.store(stats + column, dim + 1);
    if (column == 0) stats[dim] += item.size;
    if (!total.finite()) atomicOr(flags + index, NOT_FINITE);
}
