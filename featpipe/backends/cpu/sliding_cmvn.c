#include "chunks.h"
#include "moments.h"

KERNEL(sliding_cmvn, CHUNKS int64_t before; int64_t after; int64_t least; int64_t restart; int64_t norm_vars;
       double variance_floor; float *out; int32_t *flags;) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t dim = a->dim, vectors = vectors_for(dim);
    Moments *window = allocate_vectors(vectors * VECTORS_IN_MOMENTS);
    if (!window) return KERNEL_NO_MEMORY;
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        memset(window, 0, vectors * sizeof(Moments));
        /* A chunk that yields any frame has all of its rows in some window, and is checked there. */
        for (int64_t t = 0; t < item->size && !item->out_size; t++)
            add_row(window, input_of(&chunks, item) + t * dim, dim);
        bool finite = true;
        int64_t length = item->seen + item->size, start = 0, end = 0; /* `window` holds the rows from start to end. */
        int64_t next_restart = item->done - item->done % a->restart;
        for (int64_t t = next_restart; item->out_size && t < item->done + item->out_size; t++) {
            int64_t reach = max64(t + a->after, a->least), first = max64(t - a->before - max64(reach - length, 0), 0);
            if (t == next_restart) {
                finite &= all_finite(window, vectors);
                memset(window, 0, vectors * sizeof(Moments));
                start = end = first, next_restart += a->restart;
            }
            for (; start < first; start++) {
                const float *leaving = row_at(&chunks, item, start);
                for (int64_t i = 0, at = 0; at < dim; i++, at += LANES)
                    window[i] = minus(window[i], moments_of(load_first(leaving + at, dim - at)));
            }
            for (; end < min64(reach, length); end++) add_row(window, row_at(&chunks, item, end), dim);
            if (t < item->done) continue;

            const float *row = row_at(&chunks, item, t);
            float *out = a->out + (item->out_start + t - item->done) * dim;
            for (int64_t i = 0, at = 0; at < dim; i++, at += LANES) {
                prefetch_ahead(out + at);
                Moments x = moments_of(load_first(row + at, dim - at));
                vfloat y = normalised(x, window[i], end - start, a->norm_vars, a->variance_floor);
                store_first(out + at, end - start > 1 ? y : splat(0), dim - at);
            }
        }
        if (!finite || !all_finite(window, vectors)) a->flags[item - a->items] |= NOT_FINITE;
    }
    free(window);
    return 0;
}
