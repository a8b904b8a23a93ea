#include "samples.h"

typedef struct { double gain, offset, period; } Params;
typedef int64_t vlong __attribute__((vector_size(4 * LANES))); /* A comparison of vdouble */
enum { NONE, CLIP, NEAREST, TRUNCATE };                        /* ROUNDINGS of reference/excerpt.py */

INLINE vdouble one_where(vlong mask) { return (vdouble)(mask & (vlong)splat_double(1)); }

/* The baseline instruction set cannot round. Adding this number and taking it away leaves the nearest whole one. */
INLINE vdouble rounded(int rounding, vdouble x) {
    if (rounding == CLIP) return x;
    if (rounding == NEAREST) x += 0.5;
    vdouble whole = x + 0x1.8p52 - 0x1.8p52;
    if (rounding == NEAREST) return whole - one_where(whole > x);
    return whole - one_where((whole > x) & (x > 0)) + one_where((whole < x) & (x < 0));
}

/* `x` has room for whole vectors. */
static void round_samples(int rounding, float *x, int64_t count, double gain) {
    for (int64_t at = 0; at < count; at += LANES) {
        vfloat v = load(x + at);
        v = narrow(rounded(rounding, widen(v, 0) * gain), rounded(rounding, widen(v, 1) * gain));
        store(x + at, vmin(splat(32767), vmax(splat(-32768), v)));
    }
}

KERNEL(excerpt, CHUNKS const double *params; double factor; int64_t rounding; void *out; int64_t out_is_int16;) {
    Chunks chunks = CHUNKS_OF(a);
    float x[RUN] = {0}, *floats = a->out;
    int16_t *shorts = a->out;
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        Params own = a->params ? ((const Params *)a->params)[index] : (Params){1, 0, 0};
        double gain = own.gain * a->factor;
        int64_t period = own.period ? (int64_t)own.period : INT64_MAX;
        for (int64_t at = 0; at < item->out_size; at += RUN) {
            int64_t count = min64(RUN, item->out_size - at), to = item->out_start + at;
            read_loop(&chunks, item, own.offset, period, item->done + at, count, x);
            if (a->rounding != NONE) round_samples(a->rounding, x, count, gain);
            float scale = a->rounding == NONE ? gain : 1;
            if (a->out_is_int16)
                for (int64_t i = 0; i < count; i++) shorts[to + i] = (int32_t)x[i];
            else
                for (int64_t i = 0; i < count; i++) floats[to + i] = x[i] * scale;
        }
    }
    return 0;
}
