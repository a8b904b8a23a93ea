/* One utterance at a time. Most of the work is the product of the quadratic term and a vector, 17 times a period. */
#include <math.h>

#include "chunks.h"

#define EACH(i, count) for (int i = 0; i < (count); i++)
#define BARRIER()
#if !defined(__FMA__) && !defined(__aarch64__)
#define fma(a, b, c) ((a) * (b) + (c)) /* The library would compute it exactly, and slowly. */
#endif
#define team_sum(x) (x)
#include "../ivector.h"

KERNEL(ivector_solver, CHUNKS const float *quadratics; int64_t gaussians; int64_t ivector_dim; int64_t selected;
       double prior_offset; double max_count; int64_t period; int64_t repeat; int64_t greedy; const double *speakers;
       double *kept_totals; double *kept_quadratics; double *kept_ivectors; float *out;);
typedef ivector_solver_args Arguments;

enum { STRIP = HALF_LANES < 4 ? 4 : HALF_LANES }; /* Rows of the matrix that are multiplied together */

typedef struct {
    int n, padded;  /* Vectors are filled with zeros up to a whole number of strips. */
    double *strips; /* The lower triangle, a strip after another, each with all of its square on the diagonal */
    double *x, *start, *linear, *residual, *direction, *image, *rare;
    double *counts;   /* By Gaussian, zero between periods */
    int32_t *touched; /* The Gaussians of a period */
} Solver;

INLINE double lane_sum(vdouble v) {
    UNROLLED for (int step = HALF_LANES / 2; step; step /= 2)
        UNROLLED for (int lane = 0; lane < step; lane++) v[lane] += v[lane + step];
    return v[0];
}

INLINE vdouble load_widened(const float *p) {
    vdouble wide;
    UNROLLED for (int lane = 0; lane < HALF_LANES; lane++) wide[lane] = p[lane];
    return wide;
}

INLINE double dot(const Solver *s, const double *x, const double *y) {
    vdouble sum = {0};
    for (int i = 0; i < s->padded; i += HALF_LANES) sum = fmadd_double(load_double(x + i), load_double(y + i), sum);
    return lane_sum(sum);
}

/* out = x + factor * y */
INLINE void add_scaled(const Solver *s, const double *x, double factor, const double *y, double *out) {
    for (int i = 0; i < s->padded; i += HALF_LANES)
        store_double(out + i, fmadd_double(splat_double(factor), load_double(y + i), load_double(x + i)));
}

/* Each element below the diagonal is loaded once and used twice, so that the matrix nearly fits the first cache. */
static void multiply(const Solver *s, const double *x, double *out) {
    const double *at = s->strips;
    for (int top = 0; top < s->padded; top += STRIP) {
        vdouble across[STRIP] = {0}, factors[STRIP];
        UNROLLED for (int row = 0; row < STRIP; row++) factors[row] = splat_double(x[top + row]);
        for (int j = 0; j < top; j += HALF_LANES, at += STRIP * HALF_LANES) {
            vdouble down = load_double(out + j), values = load_double(x + j);
            UNROLLED for (int row = 0; row < STRIP; row++) {
                vdouble elements = load_double(at + row * HALF_LANES);
                across[row] = fmadd_double(elements, values, across[row]);
                down = fmadd_double(elements, factors[row], down);
            }
            store_double(out + j, down);
        }
        UNROLLED for (int j = 0; j < STRIP; j += HALF_LANES) {
            vdouble down;
            UNROLLED for (int lane = 0; lane < HALF_LANES; lane++) down[lane] = lane_sum(across[j + lane]);
            UNROLLED for (int row = 0; row < STRIP; row++)
                down = fmadd_double(load_double(at + row * HALF_LANES), factors[row], down);
            store_double(out + top + j, down);
            at += STRIP * HALF_LANES;
        }
    }
}

/* Lays the quadratic term and the prior out in the order in which `multiply` reads them. */
static void arrange(const Solver *s, const double *quadratic, double prior) {
    double *at = s->strips;
    for (int top = 0; top < s->padded; top += STRIP) {
        for (int row = 0, i = top; row < STRIP; row++, i++) {
            const double *from = quadratic + row_start(i);
            double *to = at + row * HALF_LANES;
            for (int j = 0; j < top && i < s->n; j += HALF_LANES) store_double(to + j * STRIP, load_double(from + j));
            for (int j = top; j < top + STRIP && j < s->n && i < s->n; j++) {
                double element = quadratic[triangle_index(i, j)] + (i == j) * prior;
                to[j / HALF_LANES * HALF_LANES * STRIP + j % HALF_LANES] = element;
            }
        }
        at += STRIP * (top + STRIP);
    }
}

/* Returns the square of the residual. */
static double refresh_residual(const Solver *s) {
    multiply(s, s->x, s->image);
    add_scaled(s, s->linear, -1, s->image, s->residual);
    return dot(s, s->residual, s->residual);
}

/* Returns whether the steps did harm. */
static bool conjugate_gradients(const Solver *s) {
    double first = refresh_residual(s), refreshed = first, square = first;
    memcpy(s->direction, s->residual, s->padded * sizeof(double));
    for (int step = 0; step < STEPS && step < s->n + SPARE_STEPS && first > 0; step++) {
        multiply(s, s->direction, s->image);
        double length = dot(s, s->direction, s->residual) / dot(s, s->direction, s->image);
        add_scaled(s, s->x, length, s->direction, s->x);
        add_scaled(s, s->residual, -length, s->image, s->residual);
        double next = dot(s, s->residual, s->residual);
        if (next < REFRESH * refreshed || next > refreshed / REFRESH) next = refreshed = refresh_residual(s);
        if (next <= SMALLEST_DOUBLE) break;
        add_scaled(s, s->residual, next / square, s->direction, s->direction);
        square = next;
    }
    return square > first + NEGLIGIBLE * dot(s, s->linear, s->linear);
}

static void update(const Arguments *a, const Solver *s, const double *speaker, const double *totals,
                   const double *quadratic) {
    int n = s->n;
    double count = totals[COUNT] + (speaker ? speaker[COUNT] : 0), prior = prior_scale(count, a->max_count);
    if (!(count > 0)) {
        for (int i = 0; i < n; i++) s->x[i] = i ? 0 : a->prior_offset;
        return;
    }
    for (int i = 0; i < n; i++) s->linear[i] = totals[LINEAR + i] + (speaker ? speaker[LINEAR + i] : 0);
    s->linear[0] += prior * a->prior_offset;
    arrange(s, quadratic, prior);
    memcpy(s->start, s->x, n * sizeof(double));
    if (!conjugate_gradients(s)) return;
    memcpy(s->x, s->start, n * sizeof(double));
    refresh_residual(s);
    double *vectors = s->rare + row_start(n);
    memcpy(s->rare, quadratic, row_start(n) * sizeof(double));
    for (int i = 0; i < n; i++) s->rare[triangle_index(i, i)] += prior;
    floored_solve(s->rare, n, s->residual, vectors, vectors + FLOORED_VECTORS(n));
    add_scaled(s, s->x, 1, s->residual, s->x);
}

/* Adds the quadratic terms of the `count` touched Gaussians, four at a time, so that the sum is written less often. */
static void add_quadratics(const Arguments *a, const Solver *s, int count, const double *counts, double *quadratic) {
    int64_t size = row_start(s->n);
    for (int first = 0; first < count; first += 4) {
        const float *terms[4];
        double factors[4];
        for (int k = 0; k < 4; k++) {
            int g = s->touched[first + k < count ? first + k : first];
            terms[k] = a->quadratics + g * size, factors[k] = first + k < count ? counts[g] : 0;
        }
        int64_t at = 0;
        for (; at + HALF_LANES <= size; at += HALF_LANES) {
            vdouble sum = load_double(quadratic + at);
            UNROLLED for (int k = 0; k < 4; k++)
                sum = fmadd_double(splat_double(factors[k]), load_widened(terms[k] + at), sum);
            store_double(quadratic + at, sum);
        }
        for (; at < size; at++)
            for (int k = 0; k < 4; k++) quadratic[at] += factors[k] * terms[k][at];
    }
}

/* Adds frames to the totals and, unless it is NULL, to the quadratic term. */
static void add_frames(const Arguments *a, const Solver *s, const Item *item, int64_t from, int64_t to, double *totals,
                       double *quadratic) {
    Chunks chunks = CHUNKS_OF(a);
    int n = s->n, count = 0;
    for (int64_t frame = from; frame < to; frame++) {
        const float *row = row_at(&chunks, item, frame);
        for (int i = 0; i < n; i++) totals[LINEAR + i] += row[i];
        for (int k = 0; k < a->selected && row[n + k] > 0; k++) {
            int g = min64(max64(0, row[n + a->selected + k]), a->gaussians - 1); /* Saved state may be damaged. */
            if (!s->counts[g]) s->touched[count++] = g;
            s->counts[g] += row[n + k];
        }
    }
    if (quadratic) add_quadratics(a, s, count, s->counts, quadratic);
    for (int k = 0; k < count; k++) {
        double *sum = s->counts + s->touched[k];
        totals[COUNT] += *sum, totals[LINEAR + n + s->touched[k]] += *sum;
        *sum = 0;
    }
}

static void begin(const Arguments *a, const Solver *s, const double *speaker, double *quadratic) {
    int count = 0;
    for (int i = 0; i < s->n; i++) s->x[i] = i ? 0 : a->prior_offset;
    memset(quadratic, 0, row_start(s->n) * sizeof(double));
    for (int g = 0; speaker && g < a->gaussians; g++)
        if (speaker[LINEAR + s->n + g]) s->touched[count++] = g;
    if (count) add_quadratics(a, s, count, speaker + LINEAR + s->n, quadratic);
}

/* Without a quadratic term, only the totals are summed. */
static void follow(const Arguments *a, const Solver *s, const Item *item, const double *speaker, double *totals,
                   double *quadratic) {
    int64_t length = item->seen + item->size, rest = length - (length - 1) % a->period;
    if (quadratic && !item->done && item->out_size) begin(a, s, speaker, quadratic);
    for (int64_t row = item->done; row < item->done + item->out_size; row++) {
        int64_t frame = a->repeat ? row : row * a->period;
        bool final = frame >= length;
        if (final || frame % a->period == 0) {
            int64_t from = final ? rest : max64(0, frame + 1 - a->period);
            add_frames(a, s, item, from, min64(frame + 1, length), totals, quadratic);
            if (quadratic && final == a->greedy) update(a, s, speaker, totals, quadratic);
        }
        if (!quadratic) continue;
        float *out = a->out + (item->out_start + row - item->done) * s->n;
        for (int i = 0; i < s->n; i++) out[i] = s->x[i];
        out[0] = s->x[0] - a->prior_offset;
    }
    if (item->last && a->repeat && !a->greedy && length) add_frames(a, s, item, rest, length, totals, NULL);
}

/* With no `out`, the totals go to `kept_totals` by item. Otherwise the kept arrays are by slot, or all NULL. */
static int64_t ivector_solver_kernel(const Arguments *a) {
    int n = a->ivector_dim, padded = (n + STRIP - 1) / STRIP * STRIP;
    int64_t size = row_start(n), totals_size = LINEAR + n + a->gaussians, strips = padded * (padded + STRIP) / 2;
    int64_t zeroed = strips + 6 * padded + a->gaussians;
    int64_t doubles = zeroed + a->gaussians + totals_size + 2 * size + FLOORED_WORK(n) + FLOORED_VECTORS(n);
    double *memory = allocate_vectors(vectors_for(2 * doubles)), *vectors = memory + strips;
    if (!memory) return KERNEL_NO_MEMORY;
    memset(memory, 0, zeroed * sizeof(double));
    double *own_totals = memory + zeroed + a->gaussians, *own_quadratic = own_totals + totals_size;
    Solver s = {n, padded, .strips = memory, .x = vectors, .start = vectors + padded, .linear = vectors + 2 * padded,
                .residual = vectors + 3 * padded, .direction = vectors + 4 * padded, .image = vectors + 5 * padded,
                .rare = own_quadratic + size, .counts = vectors + 6 * padded, .touched = (int32_t *)(memory + zeroed)};
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        const double *speaker = a->speakers ? a->speakers + item->slot * totals_size : NULL;
        if (!a->out) {
            follow(a, &s, item, NULL, a->kept_totals + (item - a->items) * totals_size, NULL);
        } else if (a->kept_totals) {
            memcpy(s.x, a->kept_ivectors + item->slot * n, n * sizeof(double));
            double *totals = a->kept_totals + item->slot * totals_size;
            follow(a, &s, item, speaker, totals, a->kept_quadratics + item->slot * size);
            memcpy(a->kept_ivectors + item->slot * n, s.x, n * sizeof(double));
        } else {
            memset(own_totals, 0, totals_size * sizeof(double));
            follow(a, &s, item, speaker, own_totals, own_quadratic);
        }
    }
    free(memory);
    return 0;
}
