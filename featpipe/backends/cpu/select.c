#include "simd.h"

/* `runs` holds the first column and the length of each run of neighbouring columns. */
KERNEL(select_columns, const float *x; int64_t rows; int64_t dim; const int64_t *runs; int64_t num_runs; float *out;) {
    float *out = a->out;
    const int64_t dim = a->dim, *const runs_end = a->runs + 2 * a->num_runs;
    for (const float *row = a->x, *end = row + a->rows * dim; row < end; row += dim) {
        for (const int64_t *run = a->runs; run < runs_end; run += 2) {
            const float *from = row + run[0];
            const int64_t count = run[1];
            if (count == 1) prefetch_ahead(from), *out = *from;
            else
                for (int64_t i = 0; i < count; i += LANES) {
                    prefetch_ahead(from + i), prefetch_ahead(out + i);
                    store_first(out + i, load_first(from + i, count - i), count - i);
                }
            out += count;
        }
    }
    return 0;
}
