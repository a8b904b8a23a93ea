#include "process_pitch.cuh"

/* Flags the items that hold a value that is not finite, or a pitch that is not positive. */
extern "C" __global__ void check_pitch(const Item *items, int count, int64_t rows, int width, const float *data,
                                       int32_t *flags) {
    constexpr float SMALLEST = 1.17549435e-38f, LARGEST = 3.40282347e38f;
    for_each<&Item::start>(items, count, rows, width, [&](int index, int64_t, int column, int64_t at) {
        if (!(data[at] >= (column ? SMALLEST : -LARGEST) && data[at] <= LARGEST)) atomicOr(flags + index, NOT_FINITE);
    });
}

/* A warp for each output row. */
extern "C" __global__ void process_pitch(const Item *items, int count, int64_t rows, const float *data,
                                         const float *history, int kept, Processing spec, float *out) {
    int64_t row = thread_index() / 32;
    if (row >= rows) return;
    const Item item = items[item_of_row(items, count, row)];
    Rows<float> raw(item, data, history, kept, 2);
    process_row(spec, raw, item.done + row - item.out_start, item.seed, out + row * spec.dim);
}
