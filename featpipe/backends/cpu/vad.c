#include "chunks.h"

KERNEL(vad, CHUNKS double threshold; double mean_scale; int64_t context; double proportion; float *out;) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t context = a->context;
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        const float *energy = input_of(&chunks, item);
        int64_t length = item->seen + item->size, loud = 0;
        double sum = 0;
        for (int64_t t = 0; t < item->size; t++) sum += energy[t];
        float threshold = a->threshold + a->mean_scale * (sum / max64(item->size, 1));
        for (int64_t t = max64(item->done - context, 0); t < min64(item->done + context, length); t++)
            loud += *row_at(&chunks, item, t) > threshold;
        for (int64_t row = 0, t = item->done; row < item->out_size; row++, t++) {
            if (t + context < length) loud += *row_at(&chunks, item, t + context) > threshold;
            float voters = min64(t + context + 1, length) - max64(t - context, 0);
            a->out[item->out_start + row] = loud >= voters * (float)a->proportion;
            if (t >= context) loud -= *row_at(&chunks, item, t - context) > threshold;
        }
    }
    return 0;
}
