#include "chunks.h"

enum { MOST_VECTORS = 4 }; /* Of columns that are filtered together */

/* The last of the `vectors` may be cut short by `dim`. */
INLINE void filter(int vectors, const float *const *rows, int64_t at, int64_t dim, const int32_t *tap_rows,
                   const float *weights, int64_t taps, float *out) {
    vfloat sums[MOST_VECTORS] = {0};
    for (int64_t tap = 0; tap < taps; tap++) {
        const float *row = rows[tap_rows[tap]] + at;
        UNROLLED for (int i = 0; i < vectors; i++) {
            vfloat x = i + 1 < vectors ? load(row + i * LANES) : load_first(row + i * LANES, dim - at - i * LANES);
            sums[i] = fmadd(x, splat(weights[tap]), sums[i]);
        }
    }
    UNROLLED for (int i = 0; i < vectors; i++) store_first(out + at + i * LANES, sums[i], dim - at - i * LANES);
}

/* Filter `i` has the taps from `offsets[i]` to `offsets[i + 1]`, each with one of `width` rows and a weight. */
KERNEL(deltas, CHUNKS int64_t used_dim; int64_t width; int64_t filters; const int32_t *offsets; const int32_t *tap_rows;
       const float *weights; float *out;) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t dim = a->used_dim;
    const float **rows = malloc(a->width * sizeof *rows);
    if (!rows) return KERNEL_NO_MEMORY;
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        float *out = a->out + item->out_start * a->filters * dim;
        for (int64_t t = item->done; t < item->done + item->out_size; t++) {
            for (int64_t i = 0; i < a->width; i++) rows[i] = row_at(&chunks, item, clamped(item, t + i - a->width / 2));
            for (int64_t order = 0; order < a->filters; order++, out += dim) {
                int64_t first = a->offsets[order], taps = a->offsets[order + 1] - first;
                const int32_t *tap_rows = a->tap_rows + first;
                const float *weights = a->weights + first;
                for (int64_t at = 0; at < dim; at += MOST_VECTORS * LANES) {
                    switch (vectors_for(dim - at)) {
                    case 1: filter(1, rows, at, dim, tap_rows, weights, taps, out); break;
                    case 2: filter(2, rows, at, dim, tap_rows, weights, taps, out); break;
                    case 3: filter(3, rows, at, dim, tap_rows, weights, taps, out); break;
                    default: filter(4, rows, at, dim, tap_rows, weights, taps, out);
                    }
                }
            }
        }
    }
    free(rows);
    return 0;
}
