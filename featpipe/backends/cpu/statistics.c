#include "chunks.h"
#include "moments.h"

/* The moments of up to LANES `columns` of a block, summed in registers. It prefetches those of the next block. */
INLINE Moments block_moments(const float *x, int64_t rows, int64_t dim, int64_t columns) {
    Moments sums = {0};
    for (const float *end = x + rows * dim; x < end; x += dim) {
        __builtin_prefetch(x + rows * dim, 0, 2);
        sums = plus(sums, moments_of(load_first(x, columns)));
    }
    return sums;
}

KERNEL(statistics, CHUNKS int64_t block; int32_t *flags; double *out;) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t dim = a->dim, vectors = vectors_for(dim);
    Moments *total = allocate_vectors(vectors * VECTORS_IN_MOMENTS);
    if (!total) return KERNEL_NO_MEMORY;
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        double *stats = a->out + index * 2 * (dim + 1);
        load_moments(total, stats, dim, dim + 1);
        for (int64_t start = 0; start < item->size; start += a->block) {
            const float *x = input_of(&chunks, item) + start * dim;
            const int64_t rows = min64(a->block, item->size - start);
            for (int64_t i = 0; i < vectors; i++)
                total[i] = plus(total[i], block_moments(x + i * LANES, rows, dim, dim - i * LANES));
        }
        if (all_finite(total, vectors)) {
            store_moments(stats, total, dim, dim + 1);
            stats[dim] += item->size;
        } else {
            a->flags[index] |= NOT_FINITE;
        }
    }
    free(total);
    return 0;
}
