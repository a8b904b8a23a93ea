/* The banded product of panels.py. Each lane takes its own stretch of an item's output, a whole number of rows from the
 * next lane's. So all lanes use the same tap at the same time, and every sum is taken in order. */
#include "chunks.h"
#include "transpose.h"

enum {
    PANEL = 8,         /* As in resample.py. So many sums in flight keep two FMA units busy. */
    BLOCK_PANELS = 48, /* These are computed from one transposed block of input. */
    FEW_ROWS = 4,      /* So few would leave most lanes idle, so the lanes go across each panel instead. */
};

KERNEL(resample, CHUNKS int64_t inputs; int64_t outputs; const int64_t *starts; const float *weights; int64_t panels;
       int64_t span; float *out;);

/* For panel number `n`, counted on through the rows: its first input sample and its first output sample. */
INLINE int64_t input_at(const resample_args *a, int64_t n) {
    return n / a->panels * a->inputs + a->starts[n % a->panels];
}

INLINE int64_t output_at(const resample_args *a, int64_t n) {
    return n / a->panels * a->outputs + n % a->panels * PANEL;
}

/* Samples older than the history meet only zero weights, but their places may hold an earlier stream's NaN. */
static void read_samples(const Chunks *chunks, const Item *item, int64_t from, int64_t count, float *out) {
    int64_t forgotten = max64(0, min64(item->seen - chunks->history_rows - from, count));
    memset(out, 0, forgotten * sizeof(float));
    read_rows(chunks, item, from + forgotten, count - forgotten, out + forgotten);
}

/* The panels from `first` to `end`, from transposed input to transposed output. */
static void multiply(const resample_args *a, int64_t first, int64_t end, const vfloat *x, vfloat *y) {
    int64_t span = a->span, panel = first % a->panels, row = -a->starts[panel];
    for (int64_t n = first; n < end; n++) {
        const float *weights = a->weights + panel * span * PANEL;
        const vfloat *samples = x + (row + a->starts[panel]);
        vfloat sums[PANEL] = {0};
        for (int64_t k = 0; k < span; k++, weights += PANEL)
            UNROLLED for (int j = 0; j < PANEL; j++) sums[j] = fmadd(splat(weights[j]), samples[k], sums[j]);
        UNROLLED for (int j = 0; j < PANEL; j++) y[j] = sums[j];
        y += min64(PANEL, a->outputs - panel * PANEL);
        if (++panel == a->panels) panel = 0, row += a->inputs;
    }
}

/* The same sums for a short item, such as a live packet, a panel at a time. `x` has room for a panel's input. */
static void resample_short(const resample_args *a, const Chunks *chunks, const Item *item, float *x) {
    int64_t done = item->done, stop = done + item->out_size, span = a->span;
    int64_t row = done / a->outputs, panel = done % a->outputs / PANEL;
    for (int64_t to; (to = row * a->outputs + panel * PANEL) < stop;) {
        const float *weights = a->weights + panel * span * PANEL;
        float y[PANEL + LANES];
        read_samples(chunks, item, row * a->inputs + a->starts[panel], span, x);
        for (int j = 0; j < PANEL; j += LANES) {
            vfloat sum = {0};
            for (int64_t k = 0; k < span; k++)
                sum = fmadd(load_first(weights + k * PANEL + j, PANEL), splat(x[k]), sum);
            store(y + j, sum);
        }
        int64_t high = min64(to + min64(PANEL, a->outputs - panel * PANEL), stop);
        for (int64_t at = max64(to, done); at < high; at++) a->out[item->out_start + at - done] = y[at - to];
        if (++panel == a->panels) panel = 0, row++;
    }
}

static int64_t resample_kernel(const resample_args *a) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t most_out = BLOCK_PANELS * PANEL, room = max64(most_out * a->inputs / a->outputs + a->span + 2, most_out);
    vfloat *x = allocate_vectors(2 * room + most_out);
    if (!x) return KERNEL_NO_MEMORY;
    vfloat *y = x + room;
    float *lanes[LANES]; /* Each lane's input, and then its output */
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = (float *)(y + most_out) + lane * room;

    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        int64_t done = item->done, stop = done + item->out_size, first_row = done / a->outputs;
        int64_t rows = (stop - 1) / a->outputs - first_row + 1, lane_rows = vectors_for(rows);
        if (rows <= FEW_ROWS) {
            resample_short(a, &chunks, item, lanes[0]);
            continue;
        }
        int64_t first = first_row * a->panels, last = first + lane_rows * a->panels;
        for (int64_t n = first, end; n < last; n = end) {
            end = min64(n + BLOCK_PANELS, last);
            int64_t from = input_at(a, n), samples = input_at(a, end - 1) + a->span - from;
            int64_t to = output_at(a, n), count = output_at(a, end) - to;
            for (int lane = 0; lane < LANES; lane++)
                read_samples(&chunks, item, from + lane * lane_rows * a->inputs, samples, lanes[lane]);
            load_columns((const float *const *)lanes, samples, x);
            multiply(a, n, end, x, y);
            store_columns(lanes, 0, count, y);
            for (int lane = 0; lane < LANES; lane++, to += lane_rows * a->outputs) {
                int64_t low = max64(to, done), high = min64(to + count, stop);
                if (low < high)
                    memcpy(a->out + item->out_start + low - done, lanes[lane] + low - to, (high - low) * sizeof(float));
            }
        }
    }
    free(x);
    return 0;
}
