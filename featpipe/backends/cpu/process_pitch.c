/* Lanes run along time. The running sums are integers, so a window's sum is the same wherever they were started. */
#include <float.h>
#include <math.h>

#include "exp.h"
#include "noise.h"
#include "process_pitch.h"

#define UNIT 0x1p36 /* Of the sums. They may wrap round, but a window's sum stays far inside 64 bits. */

typedef struct { uint64_t total, mass; } Sums;

/* The frames from `first` to the end of an item. */
typedef struct {
    int64_t first, count;
    float *voicing, *log_pitch;
    Sums *before;
} Track;

INLINE vfloat voicing_probability(vfloat nccf) {
    vfloat n = vmax(nccf, -nccf);
    vfloat log_odds = 5.4f * vexp(7.5f * (n - 1)) + 4.8f * n - 2 * vexp(-10 * n) + 4.2f * vexp(20 * (n - 1)) - 5.2f;
    return 1 / (1 + vexp(-log_odds));
}

/* Returns whether all of the frames can be used. */
static bool measure(const Processing *a, const Chunks *chunks, const Item *item, const Track *track) {
    bool usable = true;
    Sums sums = track->before[0] = (Sums){0};
    for (int64_t at = 0; at < track->count; at += LANES) {
        vfloat nccf = {0}, pitch = splat(1);
        int lanes = min64(LANES, track->count - at);
        for (int lane = 0; lane < lanes; lane++) {
            const float *row = row_at(chunks, item, track->first + at + lane);
            if (fabsf(row[0]) <= FLT_MAX && row[1] >= FLT_MIN && row[1] <= FLT_MAX) nccf[lane] = row[0], pitch[lane] = row[1];
            else usable = false;
        }
        nccf = vmin(vmax(nccf, splat(-1)), splat(1));
        vfloat log_pitch = vlog(pitch), weight = voicing_probability(nccf);
        vfloat voicing = vexp(0.15f * vlog(1 - nccf + 1e-4f)) - 1;
        store(track->voicing + at, fmadd(voicing, splat(a->pov_scale), splat(a->pov_offset)));
        store(track->log_pitch + at, log_pitch);
        for (int lane = 0; lane < lanes; lane++) {
            double mass = UNIT * weight[lane];
            sums.total += (int64_t)(mass * log_pitch[lane]), sums.mass += (int64_t)mass;
            track->before[at + lane + 1] = sums;
        }
    }
    return usable;
}

INLINE void describe(const Processing *a, const Track *track, int64_t t, float noise, float *out) {
    const float *log_pitch = track->log_pitch;
    Sums from = track->before[max64(t - a->left, 0)], to = track->before[min64(t + a->right + 1, track->count)];
    double mean = (double)(int64_t)(to.total - from.total) / (int64_t)(to.mass - from.mass);
    float rise = 0, squares = 0;
    for (int64_t step = 1; step <= a->delta_window; step++) {
        rise += step * (log_pitch[min64(t + step, track->count - 1)] - log_pitch[max64(t - step, 0)]);
        squares += 2 * step * step;
    }
    float all[] = {track->voicing[t], a->pitch_scale * (log_pitch[t] - mean), a->delta_scale * (rise / squares + noise),
                   log_pitch[t]};
    for (int64_t column = 0; column < a->out_dim; column++) out[column] = all[a->columns[column]];
}

int64_t process_item(const Processing *a, const Chunks *chunks, const Item *item, float *out) {
    int64_t first = min64(max64(item->done - a->delay - max64(a->left, a->delta_window), 0), item->seen);
    int64_t count = item->seen + item->size - first, room = count + LANES;
    Sums *sums = malloc(room * (sizeof(Sums) + 2 * sizeof(float)));
    if (!sums) return KERNEL_NO_MEMORY;
    Track track = {first, count, (float *)(sums + room), (float *)(sums + room) + room, sums};
    bool usable = measure(a, chunks, item, &track);
    for (int64_t row = 0; row < item->out_size; row += LANES) {
        int64_t frame = item->done + row - a->delay;
        vfloat noise = {0};
        NoiseKeys keys;
        for (int lane = 0; lane < LANES; lane++) set_noise_key(&keys, lane, item->seed, max64(frame + lane, 0));
        add_noise(&keys, a->noise, &noise, 1);
        for (int lane = 0; lane < min64(LANES, item->out_size - row); lane++)
            describe(a, &track, max64(frame + lane, 0) - first, noise[lane], out + (row + lane) * a->out_dim);
    }
    free(sums);
    return usable ? 0 : NOT_FINITE;
}

KERNEL(process_pitch, CHUNKS PROCESSING int32_t *flags; float *out;) {
    Chunks chunks = CHUNKS_OF(a);
    Processing spec = PROCESSING_OF(a);
    for (int64_t i = 0; i < a->num_items; i++) {
        int64_t flags = process_item(&spec, &chunks, a->items + i, a->out + a->items[i].out_start * a->out_dim);
        if (flags == KERNEL_NO_MEMORY) return flags;
        a->flags[i] |= flags;
    }
    return 0;
}
