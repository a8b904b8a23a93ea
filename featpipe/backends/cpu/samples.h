/* What the kernels from audio to audio share. They work through an item in runs that stay in the first-level cache. */
#pragma once

#include "chunks.h"

enum { RUN = 1024 }; /* Samples. Sums are float32 within a run, and float64 from one run to the next. */

/* An item's sums, as SUMS_SHAPE of reference/energy.py. Runs come in order here, so the first part holds all. */
typedef double Sums[3][32];

#define BANK const void *bank; int64_t bank_is_int16;
#define BANK_OF(a) ((Chunks){.data = a->bank, .is_int16 = a->bank_is_int16, .dim = 1, .gain = 1})

/* Of a whole run. Past an utterance's end it holds zeros. */
INLINE float energy_of(const float *run) {
    vfloat sums[4] = {0};
    for (const float *x = run; x < run + RUN; x += 4 * LANES)
        UNROLLED for (int i = 0; i < 4; i++) sums[i] = fmadd(load(x + i * LANES), load(x + i * LANES), sums[i]);
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* `count` samples from `position` of a loop over the item's `period` samples from `first` on. */
INLINE void read_loop(const Chunks *chunks, const Item *item, int64_t first, int64_t period, int64_t position,
                      int64_t count, float *out) {
    position %= period;
    for (int64_t run; count; count -= run, out += run, position = 0) {
        run = min64(count, period - position);
        read_rows(chunks, item, first + position, run, out);
    }
}
