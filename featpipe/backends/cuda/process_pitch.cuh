/* One row of processed pitch. The lanes of a warp share the frames of its context, and all end with the same values. */
#include "noise.cuh"

/* `ProcessPitch` of reference/process_pitch.py, and the number of its columns. */
struct Processing {
    const int32_t *columns;
    int delay;
    int left;
    int right;
    int delta_window;
    float pov_scale;
    float pov_offset;
    float pitch_scale;
    float delta_scale;
    float noise;
    int dim;
};

INLINE float voicing_probability(float nccf) {
    float n = fminf(fabsf(nccf), 1);
    float log_odds = 5.4f * __expf(7.5f * (n - 1)) + 4.8f * n - 2 * __expf(-10 * n) + 4.2f * __expf(20 * (n - 1)) - 5.2f;
    return 1 / (1 + __expf(-log_odds));
}

INLINE void process_row(const Processing &spec, const Rows<float> &raw, int64_t row, int64_t seed, float *out) {
    const int lane = threadIdx.x % 32;
    const int64_t t = max64(row - spec.delay, 0), end = min64(t + spec.right + 1, raw.length);
    float log_pitch = logf(raw.at(t, 1)), total = 0, mass = 0, rise = 0;
    for (int64_t frame = max64(t - spec.left, 0) + lane; frame < end; frame += 32) {
        float weight = voicing_probability(raw.at(frame, 0));
        total = fmaf(weight, log_pitch - logf(raw.at(frame, 1)), total), mass += weight;
    }
    for (int step = 1 + lane; step <= spec.delta_window; step += 32)
        rise += step * (logf(raw.clamped(t + step, 1)) - logf(raw.clamped(t - step, 1)));
    int squares = spec.delta_window * (spec.delta_window + 1) * (2 * spec.delta_window + 1) / 3;
    float slope = Noise(seed, t).added_to({warp_sum(rise) / squares, 0}, 0, spec.noise).x;
    float normalised = warp_sum(total) / warp_sum(mass);
    float voicing = expf(0.15f * logf(1 - fminf(fmaxf(raw.at(t, 0), -1), 1) + 1e-4f)) - 1;
    float all[] = {fmaf(voicing, spec.pov_scale, spec.pov_offset), spec.pitch_scale * normalised,
                   spec.delta_scale * slope, log_pitch};
    for (int column = 0; column < spec.dim; column++) out[column] = all[spec.columns[column]];
}
