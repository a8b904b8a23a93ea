#include "strips.cuh"

extern "C" __global__ void gather(const Item *items, int count, int64_t tiles, int width, const float *data,
                                  const float *history, int kept, int dim, int first, int step, int repeat,
                                  float *out) {
    const Strip strip(items, count, tiles, width);
    if (strip.rows <= 0) return;
    const Item item = items[strip.item];
    const Rows<float> input(item, data, history, kept, dim);
    const int column = strip.column % dim;
    const int64_t t = item.done + strip.row;
    int64_t position = t / repeat * step + first + strip.column / dim;
    float x[STRIP_ROWS];
    if (repeat == 1 && position >= input.seen && position + (STRIP_ROWS - 1) * step < input.length) {
        const float *from = input.row(position) + column;
#pragma unroll
        for (int i = 0; i < STRIP_ROWS; i++, from += (int64_t)step * dim) x[i] = __ldg(from);
    } else {
        int repeated = t % repeat;
#pragma unroll
        for (int i = 0; i < STRIP_ROWS; i++) {
            x[i] = __ldg(input.clamped_row(position) + column);
            if (++repeated == repeat) repeated = 0, position += step;
        }
    }
    strip.store(out + (item.out_start + strip.row) * width + strip.column, width, [&](int i) { return x[i]; });
}
