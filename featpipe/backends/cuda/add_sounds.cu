#include "samples.cuh"

struct Sound { double start, length, phase, at, count, gain; };

/* A sound's part in the run, with zeros where it is not heard. False if that is everywhere. */
INLINE bool read_sound(const Run &run, const BANK *bank, const Sound &sound, float (&x)[HELD]) {
    const int64_t at = (int64_t)sound.at - run.first, length = sound.length;
    const int64_t low = max64(at, 0), high = min64(at + (int64_t)sound.count, run.count);
    if (low >= high) return false;
    const int64_t first = ((int64_t)sound.phase + low - at) % length; /* Of the sound's samples, at `low` */
    bank += (int64_t)sound.start;
    if (first + high - low <= length) {
        run.read(bank, first - low, low, high, x);
    } else { /* The loop starts again within this run. */
#pragma unroll
        for (int j = 0, n = threadIdx.x % 32; j < HELD; j++, n += 32)
            x[j] = n >= low && n < high ? bank[(first + n - low) % length] : 0;
    }
    return true;
}

extern "C" __global__ void measure_sounds(const Item *items, int count, const SAMPLE *data, float gain,
                                          const BANK *bank, const Sound *params, Sums *sums) {
    const Run run(items, count);
    if (!run.count || !params[run.index].count) return;
    float x[HELD], sound[HELD];
    run.read_input(data, run.first, x);
    if (read_sound(run, bank, params[run.index], sound)) add_to(sums[run.index][1], energy_of(sound));
    add_to(sums[run.index][0], energy_of(x) * gain * gain);
}

/* With `sums`, the gains are relative. */
extern "C" __global__ void add_sounds(const Item *items, int count, const SAMPLE *data, float gain, const BANK *bank,
                                      const Sound *params, int sounds, const Sums *sums, float *out) {
    const Run run(items, count);
    if (!run.count) return;
    float y[HELD], x[HELD];
    run.read_input(data, run.first, y);
#pragma unroll
    for (int j = 0; j < HELD; j++) y[j] *= gain;
    for (int number = 0; number < sounds; number++) {
        const Sound sound = params[(int64_t)run.index * sounds + number];
        if (!read_sound(run, bank, sound, x)) continue;
        double scale = 1;
        if (sums) {
            const double speech = total_of(sums[run.index][0]), noise = total_of(sums[run.index][1]);
            scale = noise ? sqrt(speech / noise) : 0;
        }
        const float factor = sound.gain * scale;
#pragma unroll
        for (int j = 0; j < HELD; j++) y[j] = fmaf(x[j], factor, y[j]);
    }
    run.write(out, y);
}
