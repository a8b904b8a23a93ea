#include "chunks.h"

KERNEL(paste_branch, CHUNKS int64_t first_column; int64_t out_dim; float *out;) {
    Chunks chunks = CHUNKS_OF(a);
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        float *out = a->out + item->out_start * a->out_dim + a->first_column;
        for (int64_t t = item->done; t < item->done + item->out_size; t++, out += a->out_dim)
            memcpy(out, row_at(&chunks, item, t), a->dim * sizeof(float));
    }
    return 0;
}
