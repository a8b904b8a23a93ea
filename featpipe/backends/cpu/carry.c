#include "chunks.h"

KERNEL(carry_speakers, const int64_t *order; const int64_t *starts; double *params; const double *totals;
       const int32_t *flags; const double *before; int64_t speakers; int64_t size; int64_t params_rows;
       int64_t count_at; double max_count; double *after;) {
    const int64_t size = a->size;
    memcpy(a->after, a->before, a->speakers * size * sizeof(double));
    for (int64_t speaker = 0; speaker < a->speakers; speaker++) {
        double *restrict state = a->after + speaker * size;
        for (int64_t at = a->starts[speaker]; at < a->starts[speaker + 1]; at++) {
            int64_t index = a->order[at];
            double *start = a->params + index * a->params_rows * size;
            const double *totals = a->totals + index * size;
            if (state[a->count_at] > 0) memcpy(start, state, size * sizeof(double));
            if (a->flags[index] & FAILED) continue;
            double count = start[a->count_at] + totals[a->count_at];
            double scale = count > a->max_count ? a->max_count / count : 1;
            for (int64_t i = 0; i < size; i++) state[i] = (start[i] + totals[i]) * scale;
        }
    }
    return 0;
}
