#include "chunks.h"

static float peak_of(const float *x, int64_t count) {
    float peak = -__builtin_inff();
    vfloat peaks = splat(peak);
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES) peaks = vmax(load(x + at), peaks);
    for (int lane = 0; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
    for (; at < count; at++) peak = x[at] > peak ? x[at] : peak;
    return peak;
}

/* `peaks` is by slot, or null. */
KERNEL(peak_floor, CHUNKS double depth; const float *peaks; float *out;) {
    Chunks chunks = CHUNKS_OF(a);
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        const float *x = input_of(&chunks, item);
        float *out = a->out + item->out_start * a->dim;
        int64_t count = item->size * a->dim;
        vfloat floor = splat((a->peaks ? a->peaks[item->slot] : peak_of(x, count)) - (float)a->depth);
        for (int64_t at = 0; at < count; at += LANES)
            store_first(out + at, vmax(floor, load_first(x + at, count - at)), count - at);
    }
    return 0;
}
