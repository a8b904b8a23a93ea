/* One thread takes each utterance in turn through ../first_pass.h. */
#include <math.h>

#include "pitch.h"
#include "process_pitch.h"

#include "../first_pass.h"

struct Worker {
    Search search;
    Processing processing;
    Chunks chunks;
    const Item *item;
    int64_t depth, status;
    float *work, *samples; /* `samples` has room for a frame. */
};

INLINE void add_samples(Worker *w, int64_t first, int64_t end, double sums[2]) {
    enum { BLOCK = 256 };
    vdouble sum = {0}, squares = {0};
    for (float x[BLOCK + LANES]; first < end; first += BLOCK) {
        int64_t count = min64(end - first, BLOCK);
        read_rows(&w->chunks, w->item, first, count, x);
        for (int64_t i = 0; i < count; i += LANES) {
            vfloat values = load_first(x + i, count - i);
            vdouble low = widen(values, 0), high = widen(values, 1);
            sum += low + high, squares += low * low + high * high;
        }
    }
    for (int lane = 0; lane < HALF_LANES; lane++) sums[0] += sum[lane], sums[1] += squares[lane];
}

INLINE void fill_row(Worker *w, int64_t start, const double ballasts[2], const float *before, float *row) {
    int64_t first = max64(start, 0), end = start + w->search.window + w->search.last_lag;
    int64_t count = max64(min64(end, w->item->seen + w->item->size) - first, 0);
    read_rows(&w->chunks, w->item, first, count, w->samples);
    search_frame(&w->search, w->work, w->samples, count, start - first, ballasts, before, row);
}

INLINE void clear_row(Worker *w, float *row) { memset(row, 0, w->search.width * sizeof(float)); }
INLINE int joins_and_leads(Worker *w) { return true; }
INLINE int cheapest_state(Worker *w, const float *row) { return best_state(&w->search, row); }
INLINE int state_before(Worker *w, const float *before, int state) { return predecessor(&w->search, before, state); }
INLINE float pitch_of(Worker *w, int state) { return w->search.pitches[state]; }

INLINE void fill_nccf(Worker *w, const float *lattice, float *path, int64_t first, int64_t end) {
    for (int64_t frame = first; frame < end; frame++) {
        float *entry = path + 2 * (frame % w->depth);
        *entry = nccf_at(&w->search, lattice + (frame + 1) % w->depth * w->search.width, *entry);
    }
}

INLINE void process_rows(Worker *w, const float *path, int64_t ready, int64_t first, int64_t count, float *out) {
    /* The path is the history of an item that brings no new frames. */
    Chunks frames = {.dim = 2, .history = path, .history_rows = w->depth};
    Item item = {.seed = w->item->seed, .seen = ready, .done = first, .out_size = count};
    if (process_item(&w->processing, &frames, &item, out) == KERNEL_NO_MEMORY) w->status = KERNEL_NO_MEMORY;
}

KERNEL(first_pass, CHUNKS SEARCH PROCESSING double ballast; const int64_t *schedule; float *lattice; float *path;
       float *queue; int64_t *queued; double *sums; double *guesses; int64_t by_slot; float *out;) {
    const Schedule *schedule = (const Schedule *)a->schedule;
    Fields fields = {a->lattice, a->path, a->queue, a->queued, a->sums, a->guesses};
    Worker w = {SEARCH_OF(a), PROCESSING_OF(a), CHUNKS_OF(a), .depth = schedule->depth};
    w.work = allocate_search(&w.search), w.samples = malloc(schedule->span * sizeof(float));
    if (!w.work || !w.samples) w.status = KERNEL_NO_MEMORY;
    for (w.item = a->items; w.item < a->items + a->num_items && !w.status; w.item++)
        track(&w, schedule, a->ballast, fields, a->by_slot ? w.item->slot : 0, w.item, a->out);
    free(w.work), free(w.samples);
    return w.status;
}
