#include "samples.h"

typedef struct { double start, length, phase, at, count, gain; } Sound;

/* A run of a sound from sample `t` of its item, with zeros where it is not heard. False if that is everywhere. */
static bool read_sound(const Chunks *bank, const Sound *sound, int64_t t, int64_t end, float *run) {
    int64_t at = sound->at, low = max64(t, at), high = min64(min64(t + RUN, end), at + (int64_t)sound->count);
    if (low >= high) return false;
    if (high - low < RUN) memset(run, 0, RUN * sizeof(float));
    Item stored = {.start = sound->start, .size = sound->length};
    read_loop(bank, &stored, 0, stored.size, (int64_t)sound->phase + low - at, high - low, run + (low - t));
    return true;
}

KERNEL(measure_sounds, CHUNKS BANK const double *params; double *sums;) {
    Chunks chunks = CHUNKS_OF(a), bank = BANK_OF(a);
    float run[RUN];
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        const Sound *sound = (const Sound *)a->params + index;
        Sums *sums = (Sums *)a->sums + index;
        for (int64_t t = item->done, end = t + item->out_size; sound->count && t < end; t += RUN) {
            read_rows(&chunks, item, t, RUN, run);
            (*sums)[0][0] += energy_of(run);
            if (read_sound(&bank, sound, t, end, run)) (*sums)[1][0] += energy_of(run);
        }
    }
    return 0;
}

/* With `sums`, the gains are relative. */
KERNEL(add_sounds, CHUNKS BANK const double *params; int64_t sounds; const double *sums; float *out;) {
    Chunks chunks = CHUNKS_OF(a), bank = BANK_OF(a);
    float run[RUN];
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        const Sound *first = (const Sound *)a->params + index * a->sounds;
        double scale = 1;
        if (a->sums) {
            const Sums *sums = (const Sums *)a->sums + index;
            scale = (*sums)[1][0] ? __builtin_sqrt((*sums)[0][0] / (*sums)[1][0]) : 0;
        }
        for (int64_t t = item->done, end = t + item->out_size; t < end; t += RUN) {
            float *out = a->out + item->out_start + (t - item->done);
            int64_t count = min64(RUN, end - t);
            read_rows(&chunks, item, t, count, out);
            for (const Sound *sound = first; sound < first + a->sounds; sound++) {
                if (!read_sound(&bank, sound, t, end, run)) continue;
                vfloat gain = splat(sound->gain * scale);
                for (int64_t at = 0; at < count; at += LANES)
                    store_first(out + at, fmadd(load(run + at), gain, load_first(out + at, count - at)), count - at);
            }
        }
    }
    return 0;
}
