#include "chunks.h"
#include "moments.h"

KERNEL(statistics, CHUNKS int64_t block; int32_t *flags; double *out;) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t dim = a->dim, vectors = vectors_for(dim);
    Moments *run = allocate_vectors(2 * vectors * VECTORS_IN_MOMENTS);
    if (!run) return KERNEL_NO_MEMORY;
    Moments *total = run + vectors;
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        double *stats = a->out + index * 2 * (dim + 1);
        load_moments(total, stats, dim, dim + 1);
        for (int64_t start = 0; start < item->size; start += a->block) {
            memset(run, 0, vectors * sizeof(Moments));
            for (int64_t t = start; t < min64(start + a->block, item->size); t++) {
                const float *row = input_of(&chunks, item) + t * dim;
                for (int64_t at = 0; at < dim; at += 16) prefetch_ahead(row + at);
                add_row(run, row, dim);
            }
            for (int64_t i = 0; i < vectors; i++) total[i] = plus(total[i], run[i]);
        }
        if (all_finite(total, vectors)) {
            store_moments(stats, total, dim, dim + 1);
            stats[dim] += item->size;
        } else {
            a->flags[index] |= NOT_FINITE;
        }
    }
    free(run);
    return 0;
}
