#include "samples.cuh"

#ifndef OUTPUT
#define OUTPUT int16_t
#define ROUNDING 2
#endif

struct Params { double gain, offset, period; };
enum { NONE, CLIP, NEAREST, TRUNCATE }; /* ROUNDINGS of reference/excerpt.py */

INLINE float scaled(float x, double gain) {
    if (ROUNDING == NONE) return x * (float)gain;
    const double exact = x * gain;
    const float y = ROUNDING == NEAREST ? floor(exact + 0.5) : ROUNDING == TRUNCATE ? trunc(exact) : exact;
    return y > 32767 ? 32767 : y < -32768 ? -32768 : y;
}

extern "C" __global__ void excerpt(const Item *items, int count, const SAMPLE *data, float gain, const Params *params,
                                   double factor, OUTPUT *out) {
    const Run run(items, count);
    if (!run.count) return;
    const Params own = params ? params[run.index] : Params{1, 0, 0};
    const int64_t offset = own.offset, period = own.period, first = period ? run.first % period : run.first;
    float x[HELD];
    if (!period || first + run.count <= period) {
        run.read_input(data, offset + first, x);
    } else { /* The loop starts again within this run. */
#pragma unroll
        for (int j = 0; j < HELD; j++) {
            const int64_t at = offset + (first + threadIdx.x % 32 + 32 * j) % period - run.item.seen;
            x[j] = at >= 0 && at < run.item.size ? data[run.item.start + at] : 0;
        }
    }
#pragma unroll
    for (int j = 0; j < HELD; j++) x[j] = scaled(x[j] * gain, own.gain * factor);
    run.write(out, x);
}
