#include "samples.h"

KERNEL(energy, CHUNKS double *sums;) {
    Chunks chunks = CHUNKS_OF(a);
    float x[RUN];
    for (int64_t index = 0; index < a->num_items; index++) {
        const Item *item = a->items + index;
        for (int64_t at = 0; at < item->size; at += RUN) {
            read_rows(&chunks, item, item->seen + at, RUN, x);
            ((Sums *)a->sums)[index][0][0] += energy_of(x);
        }
    }
    return 0;
}
