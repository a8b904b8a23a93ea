#include "chunks.h"

/* `values` is (2, dim), after `values_stride` doubles for each earlier slot. */
KERNEL(scale_shift, CHUNKS const double *values; int64_t values_stride; float *out;) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t dim = a->dim;
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        const double *scale = a->values + item->slot * a->values_stride, *shift = scale + dim;
        const float *row = input_of(&chunks, item);
        float *restrict out = a->out + item->out_start * dim;
        for (int64_t t = 0; t < item->size; t++, row += dim, out += dim) {
            int64_t i = 0;
            for (; i + LANES <= dim; i += LANES) {
                prefetch_ahead(row + i), prefetch_ahead(out + i);
                const vfloat x = load(row + i);
                const int64_t j = i + HALF_LANES;
                store(out + i, narrow(widen(x, 0) * load_double(scale + i) + load_double(shift + i),
                                      widen(x, 1) * load_double(scale + j) + load_double(shift + j)));
            }
            for (; i < dim; i++) out[i] = row[i] * scale[i] + shift[i];
        }
    }
    return 0;
}
