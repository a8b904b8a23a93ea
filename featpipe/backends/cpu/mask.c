#include "samples.h"

#include "../mask.h"

KERNEL(sum_values, CHUNKS double *sums;) {
    Chunks chunks = CHUNKS_OF(a);
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        for (int64_t row = 0; row < item->out_size; row += SUMMED_ROWS) {
            const float *x = row_at(&chunks, item, item->done + row);
            const int64_t count = min64(SUMMED_ROWS, item->out_size - row) * a->dim;
            vfloat sum = {0};
            for (int64_t at = 0; at < count; at += LANES) sum += load_first(x + at, count - at);
            ((Sums *)a->sums)[index][0][0] += sum_lanes(sum);
        }
    }
    return 0;
}

static void fill(float *x, int64_t count, float value) {
    for (int64_t at = 0; at < count; at += LANES) store_first(x + at, splat(value), count - at);
}

/* Without `sums`, masked values become zero. */
KERNEL(mask, CHUNKS const double *params; int64_t column_masks; int64_t row_masks; const double *sums; float *out;) {
    Chunks chunks = CHUNKS_OF(a);
    const int64_t dim = a->dim;
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        const Warp *warp = (const Warp *)(a->params + index * (4 + 2 * (a->column_masks + a->row_masks)));
        const Band *columns = (const Band *)(warp + 1), *rows = columns + a->column_masks;
        const float value = a->sums ? ((const Sums *)a->sums)[index][0][0] / (warp->length * dim) : 0;
        float *out = a->out + item->out_start * dim, *y = out;
        for (int64_t t = item->done; t < item->done + item->out_size; t++, y += dim) {
            const double position = warped(*warp, t);
            const float *low = row_at(&chunks, item, position), share = position - (int64_t)position;
            if (share)
                for (int64_t i = 0; i < dim; i++) y[i] = low[i] + share * (low[dim + i] - low[i]);
            else
                memcpy(y, low, dim * sizeof(float));
            for (const Band *band = columns; band < rows; band++)
                fill(y + (int64_t)band->first, band->end - band->first, value);
        }
        for (const Band *band = rows; band < rows + a->row_masks; band++) {
            const int64_t first = max64(0, band->first - item->done);
            const int64_t end = min64(item->out_size, band->end - item->done);
            if (first < end) fill(out + first * dim, (end - first) * dim, value);
        }
    }
    return 0;
}
