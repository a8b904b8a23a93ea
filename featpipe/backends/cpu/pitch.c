/* Lanes run across lags, and then across states.
 *
 * Best paths never cross. So once the predecessors of two states are known, those of the states between them lie
 * between those, and halving finds for each GROUP of states a short range that all of its lanes try together.
 */
#include <math.h>

#include "pitch.h"

enum { GROUP = 32, LAG_VECTORS = 10, BEST = -1 };

INLINE int32_t least_lane(vint v) {
    int32_t least = v[0];
    for (int lane = 1; lane < LANES; lane++) least = v[lane] < least ? v[lane] : least;
    return least;
}

/* The first `j` from `low` to `high` with the least costs[j] + moves[j]. Costs are never negative, so their bits are
 * in the same order as they are. The last vector may reach past `high`, where nothing is cheaper. */
INLINE int64_t cheapest(const float *costs, const float *moves, int64_t low, int64_t high) {
    vfloat best = splat(INFINITY);
    vint where = {0};
    for (int32_t j = low; j <= high; j += LANES) {
        vfloat cost = load(costs + j) + load(moves + j);
        where = (vint)choose(cost < best, (vfloat)(j - (vint){0}), (vfloat)where);
        best = vmin(cost, best);
    }
    for (int lane = 0; lane < LANES; lane++) where[lane] += lane;
    vuint others = (vuint)((vint)best != least_lane((vint)best)) >> 1;
    return max64(low, min64(least_lane(where | (vint)others), high));
}

/* The least cost of reaching each state from `first` to `end`, whose predecessors lie from `low` to `high`. */
static void reach(const float *costs, const float *moves, int64_t first, int64_t end, int64_t low, int64_t high,
                  float *out) {
    while (end - first > GROUP) {
        int64_t middle = first + (end - first) / (2 * GROUP) * GROUP;
        int64_t split = high - low < 2 ? high : cheapest(costs, moves - middle, low, high);
        reach(costs, moves, first, middle, low, split, out);
        first = middle, low = high - low < 2 ? low : split;
    }
    vfloat best[GROUP / LANES];
    UNROLLED for (int i = 0; i < GROUP / LANES; i++) best[i] = splat(INFINITY);
    for (int64_t j = low; j <= high; j++)
        UNROLLED for (int i = 0; i < GROUP / LANES; i++)
            best[i] = vmin(load(moves + first - j + i * LANES) + costs[j], best[i]);
    UNROLLED for (int i = 0; i < GROUP / LANES; i++) store(out + first + i * LANES, best[i]);
}

/* The frame at `start`, with zeros outside the samples, less the mean of its first window. */
static void cut(const Search *a, const float *samples, int64_t length, int64_t start, float *restrict x) {
    int64_t span = a->window + a->last_lag, from = max64(-start, 0), to = min64(span, length - start);
    samples += start;
    if (from || to < span || a->preemphasis) {
        float share = a->preemphasis;
        memset(x, 0, span * sizeof(float));
        if (from < to) x[from] = samples[from] - share * samples[from];
        for (int64_t i = from + 1; i < to; i++) x[i] = samples[i] - share * samples[i - 1];
    } else {
        memcpy(x, samples, span * sizeof(float));
    }
    vfloat sum = {0};
    for (int64_t i = 0; i < a->window; i += LANES) sum += load_first(x + i, a->window - i);
    float mean = sum_lanes(sum) / a->window;
    for (int64_t i = 0; i < span; i += LANES) store_first(x + i, load(x + i) - mean, span - i);
}

static void correlate(const Search *a, const float *x, float *restrict products) {
    for (int64_t lag = a->first_lag; lag <= a->last_lag; lag += LAG_VECTORS * LANES) {
        vfloat sums[LAG_VECTORS] = {0};
        for (int64_t n = 0; n < a->window; n++)
            UNROLLED for (int i = 0; i < LAG_VECTORS; i++)
                sums[i] = fmadd(splat(x[n]), load(x + lag + n + i * LANES), sums[i]);
        UNROLLED for (int i = 0; i < LAG_VECTORS; i++) store(products + lag - a->first_lag + i * LANES, sums[i]);
    }
}

/* The energy of the window at each lag from 0, from sums of 1, 2, 4 ... squares. Nothing is subtracted, so a quiet
 * window beside a loud one keeps its precision. */
static void window_energies(const Search *a, const float *x, float *restrict sums, float *restrict energies) {
    int64_t span = a->window + a->last_lag, covered = 0;
    for (int64_t i = 0; i < span; i += LANES) store(sums + i, load(x + i) * load(x + i));
    for (int64_t lag = 0; lag <= a->last_lag; lag += LANES) store(energies + lag, splat(0));
    for (int64_t run = 1; run <= a->window; run *= 2) {
        if (a->window & run) {
            for (int64_t lag = 0; lag <= a->last_lag; lag += LANES)
                store(energies + lag, load(energies + lag) + load(sums + covered + lag));
            covered += run;
        }
        for (int64_t i = 0; i <= span - 2 * run; i += LANES) store(sums + i, load(sums + i) + load(sums + i + run));
    }
}

INLINE vfloat over_root(vfloat above, vfloat square) { return choose(square > 0, above / vsqrt(square), splat(0)); }

/* Turns the products into the NCCF with ballast, puts the one without in `plain`, and returns the correction. */
static float normalise(const Search *a, const float *energies, const double *ballast, float *products, float *plain) {
    int64_t lags = a->last_lag + 1 - a->first_lag;
    vfloat total = {0};
    for (int64_t lag = 0; lag < lags; lag += LANES) {
        vfloat norm = load_first(energies + a->first_lag + lag, lags - lag) * energies[0], product = load(products + lag);
        store(products + lag, over_root(product, norm + (float)ballast[0]));
        store(plain + lag, over_root(product, norm));
        total += norm;
    }
    double mean = sum_lanes(total) / lags;
    return ballast[0] == ballast[1] ? 1 : mean + ballast[1] > 0 ? sqrt((mean + ballast[0]) / (mean + ballast[1])) : 0;
}

/* Adds each state's own cost, and then makes the least cost zero. */
static void add_local_costs(const Search *a, const float *nccf, float correction, float *restrict costs) {
    for (int64_t state = a->states; state < a->padded; state++) costs[state] = INFINITY;
    vfloat lowest = splat(INFINITY);
    for (int64_t first = 0; first < a->padded; first += GROUP) {
        int64_t group = first / GROUP;
        const float *lag = nccf + a->first_lags[group];
        vfloat sums[GROUP / LANES] = {0};
        for (int64_t row = a->offsets[group]; row < a->offsets[group + 1]; row++, lag++)
            UNROLLED for (int i = 0; i < GROUP / LANES; i++)
                sums[i] = fmadd(splat(*lag), load(a->weights + row * GROUP + i * LANES), sums[i]);
        UNROLLED for (int i = 0; i < GROUP / LANES; i++) {
            int64_t at = first + i * LANES;
            vfloat value = sums[i] * correction, cost = load(costs + at) + fmadd(load(a->damping + at), value, 1 - value);
            store(costs + at, cost);
            lowest = vmin(cost, lowest);
        }
    }
    float least = lowest[0];
    for (int lane = 1; lane < LANES; lane++) least = lowest[lane] < least ? lowest[lane] : least;
    for (int64_t at = 0; at < a->padded; at += LANES) store(costs + at, load(costs + at) - least);
}

/* The floats in each of the four parts of the work space. */
INLINE int64_t room_of(const Search *a) { return (vectors_for(a->window + a->last_lag) + LAG_VECTORS + 1) * LANES; }

float *allocate_search(const Search *a) {
    float *work = allocate_vectors(4 * room_of(a) / LANES);
    return work ? memset(work, 0, 4 * room_of(a) * sizeof(float)) : NULL;
}

void search_frame(const Search *a, float *work, const float *samples, int64_t length, int64_t start,
                  const double ballasts[2], const float *before, float *row) {
    int64_t room = room_of(a), last = a->states - 1;
    float *x = work, *nccf = x + room, *sums = nccf + room, *energies = sums + room;
    const float *moves = a->moves + a->padded;
    cut(a, samples, length, start, x);
    correlate(a, x, nccf);
    window_energies(a, x, sums, energies);
    float correction = normalise(a, energies, ballasts, nccf, row + a->padded);
    int64_t low = cheapest(before, moves, 0, last), high = cheapest(before, moves - last, low, last);
    reach(before, moves, 0, a->padded, low, high, row);
    add_local_costs(a, nccf, correction, row);
}

int64_t best_state(const Search *a, const float *row) {
    int64_t state = 0;
    while (state < a->states - 1 && row[state] > 0) state++;
    return state;
}

int64_t predecessor(const Search *a, const float *before, int64_t state) {
    /* A step that costs more than staying did cannot be the best. */
    double radius = sqrt(before[state] / a->penalty) + 1;
    int64_t far = radius < a->states ? radius : a->states;
    return cheapest(before, a->moves + a->padded - state, max64(state - far, 0), min64(state + far, a->states - 1));
}

float nccf_at(const Search *a, const float *row, int64_t state) {
    int64_t group = state / GROUP;
    const float *lag = row + a->padded + a->first_lags[group], *weights = a->weights + state % GROUP;
    float sum = 0;
    for (int64_t at = a->offsets[group]; at < a->offsets[group + 1]; at++) sum += *lag++ * weights[at * GROUP];
    return sum;
}

KERNEL(pitch_advance, SEARCH const float *samples; int64_t length; int64_t start; const double *ballasts;
       int64_t frames; float *lattice;) {
    Search search = SEARCH_OF(a);
    float *work = allocate_search(&search);
    if (!work) return KERNEL_NO_MEMORY;
    for (int64_t t = 0; t < a->frames; t++)
        search_frame(&search, work, a->samples, a->length, a->start + t * a->shift, a->ballasts + 2 * t,
                     a->lattice + t * a->width, a->lattice + (t + 1) * a->width);
    free(work);
    return 0;
}

KERNEL(pitch_trace, SEARCH const float *lattice; int64_t frames; int64_t state; float *path;) {
    Search search = SEARCH_OF(a);
    const float *row = a->lattice + a->frames * a->width;
    int64_t state = a->state == BEST ? best_state(&search, row) : a->state;
    for (int64_t t = a->frames - 1; t >= 0; t--, row -= a->width) {
        a->path[2 * t] = nccf_at(&search, row, state), a->path[2 * t + 1] = a->pitches[state];
        state = predecessor(&search, row - a->width, state);
    }
    return 0;
}
