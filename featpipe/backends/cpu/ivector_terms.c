/* Log-likelihoods are a matrix product in register tiles, for a block of frames at a time. Each value is summed in
 * order, whichever tile it falls in. */
#include <math.h>

#include "chunks.h"

enum {
    PANEL = 32, /* Gaussians whose scores lie together, as ivector_terms.py packs them */
    TILE_ROWS = LANES == 16 ? 12 : 6,
    BLOCK_ROWS = 48,
    LINEAR_VECTORS = 7, /* Of the linear term, summed at a time. ivector_terms.py lets this many be read past a row. */
    MAX_SELECTED = 32,
};

KERNEL(ivector_terms, CHUNKS const float *panels; int64_t gaussians; const float *projections; int64_t feature_dim;
       int64_t ivector_dim; int64_t features_at; int64_t weighted; int64_t selected; double min_post;
       double max_min_post; double posterior_scale; int32_t *flags; float *out;);
typedef ivector_terms_args Arguments;

/* `powers` has x and then x squared for each of `rows` frames, and whole tiles of them. It is not inlined, because the
 * tile needs every register. */
static __attribute__((noinline)) void score(const Arguments *a, const float *powers, int64_t rows, float *likelihoods) {
    int64_t depth = 2 * a->feature_dim;
    for (int64_t at = 0; at < a->gaussians; at += 2 * LANES) {
        const float *panel = a->panels + at / PANEL * PANEL * (depth + 1) + at % PANEL;
        for (int64_t first = 0; first < rows; first += TILE_ROWS) {
            const float *x = powers + first * depth;
            vfloat sums[TILE_ROWS][2];
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                UNROLLED for (int i = 0; i < 2; i++) sums[row][i] = load(panel + depth * PANEL + i * LANES);
            for (int64_t k = 0; k < depth; k++) {
                vfloat low = load(panel + k * PANEL), high = load(panel + k * PANEL + LANES);
                UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
                    vfloat power = splat(x[k * TILE_ROWS + row]);
                    sums[row][0] = fmadd(power, low, sums[row][0]), sums[row][1] = fmadd(power, high, sums[row][1]);
                }
            }
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                UNROLLED for (int i = 0; i < 2; i++)
                    store(likelihoods + (first + row) * a->gaussians + at + i * LANES, sums[row][i]);
        }
    }
}

/* Finds the best Gaussians that lie less than `range` below the very best, in order, and returns their number. */
static int select_best(const Arguments *a, const float *likelihoods, float range, float *best, int *gaussians) {
    vfloat tops[2] = {splat(-INFINITY), splat(-INFINITY)};
    for (int64_t at = 0; at < a->gaussians; at += 2 * LANES)
        UNROLLED for (int i = 0; i < 2; i++) tops[i] = vmax(load(likelihoods + at + i * LANES), tops[i]);
    float top = -INFINITY;
    tops[0] = vmax(tops[0], tops[1]);
    for (int lane = 0; lane < LANES; lane++) top = tops[0][lane] > top ? tops[0][lane] : top;
    if (!isfinite(top)) return 0;
    float bar = fminf(top - range, nextafterf(top, -INFINITY));
    int count = 0;
    for (int64_t at = 0; at < a->gaussians; at += LANES) {
        if (!any_lane(load(likelihoods + at) > bar)) continue;
        for (int g = at; g < at + LANES; g++) {
            if (!(likelihoods[g] > bar)) continue;
            int rank = count < a->selected ? count++ : count - 1;
            for (; rank && best[rank - 1] < likelihoods[g]; rank--)
                best[rank] = best[rank - 1], gaussians[rank] = gaussians[rank - 1];
            best[rank] = likelihoods[g], gaussians[rank] = g;
            if (count == a->selected) bar = best[count - 1];
        }
    }
    return count;
}

/* Writes one frame's row, and returns whether it is finite. */
static bool write_terms(const Arguments *a, const float *row, const float *likelihoods, float *out) {
    int64_t dim = a->feature_dim, width = a->ivector_dim;
    float weight = a->weighted ? row[a->dim - 1] : 1, least = fminf(a->min_post / fabsf(weight), a->max_min_post);
    float shares[MAX_SELECTED], total = 0;
    int gaussians[MAX_SELECTED], count = select_best(a, likelihoods, -logf(least), shares, gaussians);
    if (!count) return false;
    for (int k = count - 1; k >= 0; k--) total += shares[k] = k ? expf(shares[k] - shares[0]) : 1;
    for (float bar = least * total; count > 1 && shares[count - 1] < bar;) total -= shares[--count];
    for (int k = 0; k < a->selected; k++) {
        shares[k] = k < count ? shares[k] / total * (float)a->posterior_scale * weight : 0;
        out[width + k] = shares[k], out[width + a->selected + k] = shares[k] ? gaussians[k] : 0;
    }
    for (int64_t at = 0; at < width; at += LINEAR_VECTORS * LANES) {
        vfloat sums[LINEAR_VECTORS] = {0};
        for (int k = 0; k < count && weight; k++) {
            const float *projection = a->projections + gaussians[k] * dim * width + at;
            for (int64_t d = 0; d < dim; d++, projection += width) {
                vfloat x = splat(shares[k] * row[a->features_at + d]);
                UNROLLED for (int i = 0; i < LINEAR_VECTORS; i++)
                    sums[i] = fmadd(x, load(projection + i * LANES), sums[i]);
            }
        }
        UNROLLED for (int i = 0; i < LINEAR_VECTORS; i++)
            if (at + i * LANES < width) store_first(out + at + i * LANES, sums[i], width - at - i * LANES);
    }
    int broken = 0;
    for (int64_t i = 0; i < width; i++) broken |= out[i] * 0 != 0;
    return !broken;
}

/* `gaussians` is a whole number of panels. Blocks run across items, so that a pool's short chunks fill the tiles. */
static int64_t ivector_terms_kernel(const Arguments *a) {
    if (!a->num_items) return 0;
    const Item *item = a->items, *last = a->items + a->num_items - 1;
    int64_t dim = a->feature_dim, width = a->ivector_dim + 2 * a->selected, total = last->start + last->size;
    float *likelihoods = allocate_vectors(vectors_for(BLOCK_ROWS * (a->gaussians + 2 * dim)));
    if (!likelihoods) return KERNEL_NO_MEMORY;
    float *powers = likelihoods + BLOCK_ROWS * a->gaussians;
    memset(powers, 0, BLOCK_ROWS * 2 * dim * sizeof(float));
    for (int64_t first = 0; first < total; first += BLOCK_ROWS) {
        const float *input = (const float *)a->data + first * a->dim;
        int64_t rows = min64(BLOCK_ROWS, total - first);
        for (int64_t row = 0; row < rows; row++) {
            float *to = powers + row / TILE_ROWS * TILE_ROWS * 2 * dim + row % TILE_ROWS;
            for (int64_t d = 0; d < dim; d++) {
                float x = input[row * a->dim + d];
                to[d * TILE_ROWS] = x, to[(dim + d) * TILE_ROWS] = x * x;
            }
        }
        score(a, powers, rows, likelihoods);
        for (int64_t row = 0; row < rows; row++) {
            float *out = a->out + (first + row) * width;
            if (write_terms(a, input + row * a->dim, likelihoods + row * a->gaussians, out)) continue;
            while (item->start + item->size <= first + row) item++;
            a->flags[item - a->items] |= NOT_FINITE;
            memset(out, 0, width * sizeof(float));
        }
    }
    free(likelihoods);
    return 0;
}
