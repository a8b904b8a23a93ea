/* A GRU layer. Streams of about one length advance side by side, so that a weight once loaded serves several; few
 * streams get the same from projecting several frames at once. Each sum is taken in one order whatever its company.
 *
 * A matrix is a panel for each vector of units: the three gates' vectors for each input, and then for the bias. */
#include "chunks.h"
#include "gru_cell.h"

KERNEL(lanes, ) { return LANES; } /* Python lays the panels out for this many. */

enum { BLOCK = 32 };                  /* Rows that pass through a panel while it is in the first cache */
enum { TILE = LANES == 16 ? 8 : 4 };  /* Rows whose sums fill the registers */

typedef struct {
    const vfloat *panels;
    int64_t depth, count;
} Matrix;

/* `out` has, for each row, the three terms of each panel. */
INLINE void multiply_tile(Matrix matrix, int64_t first, int panels, const float *const *rows, int height, vfloat *out) {
    int64_t stride = 3 * (matrix.depth + 1);
    const vfloat *weights = matrix.panels + first * stride;
    vfloat sums[TILE][3];
    UNROLLED for (int i = 0; i < height * panels; i++)
        UNROLLED for (int gate = 0; gate < 3; gate++) sums[i][gate] = weights[(i % panels + 1) * stride - 3 + gate];
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < matrix.depth; k++, weights += 3) {
        UNROLLED for (int i = 0; i < height * panels; i++) {
            vfloat value = splat(rows[i / panels][k]);
            UNROLLED for (int gate = 0; gate < 3; gate++)
                sums[i][gate] = fmadd(value, weights[i % panels * stride + gate], sums[i][gate]);
        }
    }
    UNROLLED for (int i = 0; i < height * panels; i++)
        UNROLLED for (int gate = 0; gate < 3; gate++)
            out[3 * (i / panels * matrix.count + first + i % panels) + gate] = sums[i][gate];
}

static void multiply(Matrix matrix, const float *const *rows, int64_t height, vfloat *out) {
    int64_t panel = 0, stride = 3 * matrix.count;
    /* One row has too few sums in a panel to hide the latency of an addition. */
    for (; height == 1 && panel + 2 <= matrix.count; panel += 2) multiply_tile(matrix, panel, 2, rows, 1, out);
    for (; panel < matrix.count; panel++) {
        int64_t row = 0;
        for (; row + TILE <= height; row += TILE) multiply_tile(matrix, panel, 1, rows + row, TILE, out + row * stride);
        if (TILE > 4 && height & 4) multiply_tile(matrix, panel, 1, rows + row, 4, out + row * stride), row += 4;
        if (height & 2) multiply_tile(matrix, panel, 1, rows + row, 2, out + row * stride), row += 2;
        if (height & 1) multiply_tile(matrix, panel, 1, rows + row, 1, out + row * stride);
    }
}

typedef struct {
    Matrix input, recurrent;
    float term_one, state_one;               /* 2^(fraction bits), or 0 in floating point */
    vfloat *states, *input_terms, *state_terms; /* Each for BLOCK rows */
} Layer;

static void renew(const Layer *layer, vfloat *x, vfloat *g, vfloat *state, float *out) {
    int64_t panels = layer->recurrent.count, size = layer->recurrent.depth;
    float term_one = layer->term_one, state_one = layer->state_one;
    for (int64_t i = 0; state_one && i < 3 * panels; i++) {
        x[i] = saturated(x[i] * term_one, 32) * (1 / term_one);
        g[i] = saturated(g[i] * term_one, 32) * (1 / term_one);
    }
    for (int64_t panel = 0; panel < panels; panel++) {
        vfloat renewed = next_state(x + 3 * panel, g + 3 * panel, state[panel]);
        state[panel] = state_one ? saturated(renewed * state_one, 16) * (1 / state_one) : renewed;
        store_first(out + panel * LANES, state[panel], size - panel * LANES);
    }
}

/* At most BLOCK items, longest first, whose states are in place. */
static void advance(const Layer *layer, const Chunks *chunks, const Item *const *items, int64_t live, float *out) {
    int64_t panels = layer->recurrent.count, size = layer->recurrent.depth;
    const float *states[BLOCK], *frames[BLOCK];
    for (int64_t i = 0; i < live; i++) states[i] = (const float *)(layer->states + i * panels);
    for (int64_t time = 0; time < items[0]->size;) {
        while (items[live - 1]->size <= time) live--;
        int64_t steps = min64(BLOCK / live, items[live - 1]->size - time);
        for (int64_t i = 0; i < steps * live; i++)
            frames[i] = input_of(chunks, items[i % live]) + (time + i / live) * chunks->dim;
        multiply(layer->input, frames, steps * live, layer->input_terms);
        for (vfloat *x = layer->input_terms; steps--; time++) {
            multiply(layer->recurrent, states, live, layer->state_terms);
            for (int64_t i = 0; i < live; i++, x += 3 * panels)
                renew(layer, x, layer->state_terms + 3 * i * panels, layer->states + i * panels,
                      out + (items[i]->out_start + time) * size);
        }
    }
}

/* `order` lists the items, longest first. `hidden` is by slot, int16 in fixed point, and may be NULL. */
KERNEL(gru, CHUNKS const int64_t *order; const float *input; const float *recurrent; int64_t size; double term_one;
       double state_one; void *hidden; float *out;) {
    Chunks chunks = CHUNKS_OF(a);
    int64_t size = a->size, panels = vectors_for(size), block = BLOCK * panels;
    vfloat *work = allocate_vectors(7 * block);
    if (!work) return KERNEL_NO_MEMORY;
    Layer layer = {{(const vfloat *)a->input, a->dim, panels}, {(const vfloat *)a->recurrent, size, panels},
                   a->term_one, a->state_one, work, work + block, work + 4 * block};
    for (int64_t first = 0; first < a->num_items; first += BLOCK) {
        const Item *items[BLOCK] = {0};
        int64_t count = min64(BLOCK, a->num_items - first);
        for (int64_t i = 0; i < count; i++) {
            items[i] = a->items + a->order[first + i];
            for (int64_t unit = 0, at = items[i]->slot * size; unit < size; unit += LANES, at += LANES)
                work[i * panels + unit / LANES] =
                    !a->hidden      ? splat(0)
                    : layer.state_one ? load_state((int16_t *)a->hidden + at, size - unit) / layer.state_one
                                      : load_first((float *)a->hidden + at, size - unit);
        }
        advance(&layer, &chunks, items, count, a->out);
        for (int64_t i = 0; a->hidden && i < count; i++) {
            for (int64_t unit = 0, at = items[i]->slot * size; unit < size; unit += LANES, at += LANES) {
                vfloat state = work[i * panels + unit / LANES];
                if (layer.state_one) store_state((int16_t *)a->hidden + at, state * layer.state_one, size - unit);
                else store_first((float *)a->hidden + at, state, size - unit);
            }
        }
    }
    free(work);
    return 0;
}
