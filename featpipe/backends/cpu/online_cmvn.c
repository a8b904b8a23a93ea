/* Row by row, with the sums of all columns in the first-level cache. */
#include "chunks.h"
#include "moments.h"

KERNEL(online_cmvn, CHUNKS
       int64_t cmn_window; int64_t speaker_frames; int64_t global_frames; const double *global_means;
       int64_t norm_vars; double variance_floor; const float *skip;
       double *sums; const double *params; int32_t *flags; float *out;);
typedef online_cmvn_args OnlineCmvn;

enum { WINDOW, FRESH, TOTAL, KEPT, SPEAKER = KEPT, GLOBAL, PARTS }; /* The first three as in state["sums"] */

/* Whether the window counts for one frame, how many times SPEAKER and GLOBAL do, and the frames that this makes. */
typedef struct { bool window; double speaker, global, count; } Mixture;

/* `leaving` is the row that drops out of the window, or NULL. */
INLINE void step(const OnlineCmvn *a, Moments *restrict parts, const float *row, const float *leaving, Mixture mixture,
                 bool mixed, bool norm_vars, float *restrict out) {
    int64_t dim = a->dim, vectors = vectors_for(dim);
    const float *skip = a->skip, floor = a->variance_floor;
    for (int64_t at = 0; at < dim; at += LANES, parts++) {
        prefetch_ahead(row + at), prefetch_ahead(out + at);
        vfloat x = load_first(row + at, dim - at);
        Moments entering = moments_of(x);
        Moments change = leaving ? minus(entering, moments_of(load_first(leaving + at, dim - at))) : entering;
        Moments window = plus(parts[WINDOW * vectors], change);
        parts[WINDOW * vectors] = window;
        parts[FRESH * vectors] = plus(parts[FRESH * vectors], entering);
        if (mixed) {
            window = plus_scaled(mixture.window ? window : (Moments){0}, parts[SPEAKER * vectors], mixture.speaker);
            window = plus_scaled(window, parts[GLOBAL * vectors], mixture.global);
        }
        vfloat y = normalised(entering, window, mixture.count, norm_vars, floor);
        store_first(out + at, skip ? choose(load_first(skip + at, dim - at) != 0, x, y) : y, dim - at);
    }
}

INLINE double least(double a, double b) { return a < b ? a : b; }

INLINE Mixture filled_up(const OnlineCmvn *a, double frames, double speaker_count) {
    double missing = a->cmn_window - frames, speaker = least(missing, least(a->speaker_frames, speaker_count));
    double global = least(missing - speaker, a->global_frames);
    return (Mixture){true, speaker ? speaker / speaker_count : 0, global, frames + speaker + global};
}

INLINE void normalise(const OnlineCmvn *a, const Item *item, Moments *parts, bool norm_vars) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t dim = a->dim, vectors = vectors_for(dim), length = a->cmn_window, stats_size = 2 * (dim + 1);
    const double *speaker = a->params ? a->params + item->slot * 2 * stats_size : NULL;
    double speaker_count = speaker ? speaker[dim] : 0, frozen_count = speaker ? speaker[stats_size + dim] : 0;
    if (speaker) load_moments(parts + SPEAKER * vectors, speaker + (frozen_count > 0 ? stats_size : 0), dim, dim + 1);

    const float *row = input_of(&chunks, item);
    float *out = a->out + item->out_start * dim;
    int64_t next_multiple = item->seen - item->seen % length + length;
    for (int64_t t = item->seen; t < item->seen + item->size; t++, row += dim, out += dim) {
        const float *leaving = t < length ? NULL : row_at(&chunks, item, t - length);
        if (frozen_count > 0) step(a, parts, row, leaving, (Mixture){false, 1, 0, frozen_count}, true, norm_vars, out);
        else if (leaving) step(a, parts, row, leaving, (Mixture){.count = length}, false, norm_vars, out);
        else step(a, parts, row, NULL, filled_up(a, t + 1, speaker_count), true, norm_vars, out);
        if (t + 1 < next_multiple) continue;
        next_multiple += length;
        for (Moments *part = parts; part < parts + vectors; part++) {
            part[TOTAL * vectors] = plus(part[TOTAL * vectors], part[FRESH * vectors]);
            part[WINDOW * vectors] = part[FRESH * vectors];
            part[FRESH * vectors] = (Moments){0};
        }
    }
}

static int64_t online_cmvn_kernel(const OnlineCmvn *a) {
    int64_t dim = a->dim, vectors = vectors_for(dim);
    Moments *parts = allocate_vectors(PARTS * vectors * VECTORS_IN_MOMENTS);
    if (!parts) return KERNEL_NO_MEMORY;
    memset(parts + SPEAKER * vectors, 0, vectors * sizeof(Moments));
    load_moments(parts + GLOBAL * vectors, a->global_means, dim, dim);
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        double *kept = a->sums ? a->sums + item->slot * KEPT * 2 * dim : NULL;
        if (!kept) memset(parts, 0, KEPT * vectors * sizeof(Moments));
        for (int i = 0; kept && i < KEPT; i++) load_moments(parts + i * vectors, kept + i * 2 * dim, dim, dim);
        if (a->norm_vars) normalise(a, item, parts, true);
        else normalise(a, item, parts, false);
        if (all_finite(parts + FRESH * vectors, 2 * vectors)) {
            for (int i = 0; kept && i < KEPT; i++) store_moments(kept + i * 2 * dim, parts + i * vectors, dim, dim);
        } else {
            a->flags[item - a->items] |= NOT_FINITE;
            for (int64_t i = 0; i < item->size * dim; i++) a->out[item->out_start * dim + i] = __builtin_nanf("");
        }
    }
    free(parts);
    return 0;
}
