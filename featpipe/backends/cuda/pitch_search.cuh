/* The parts of the pitch search. To correlate a frame, each thread of a block has a lag. To search it, each warp has
 * groups of 32 states.
 *
 * Best paths never cross. So the predecessors of a group lie between that of its first state and that of the next
 * group's, and only those two need a search through all states.
 */
#include "common.cuh"

constexpr int WARPS = 4, THREADS = 32 * WARPS; /* That correlate a frame; pitch_search.py has the same number. */
constexpr int LOADS = 14; /* That a lane has in flight when it scans a row, which covers the usual 417 states */

/* `Pitch` of reference/pitch.py, with its `bands`. */
struct Search {
    const float *damping;
    const float *pitches;
    const int64_t *first_lags;
    const int64_t *offsets;
    const float *weights;
    int states;
    int padded;
    int width;
    int window;
    int first_lag;
    int last_lag;
    float preemphasis;
    float penalty;
};

/* What a block needs to correlate a frame. `centred` is aligned to 16 bytes. */
struct Correlator {
    const Search &search;
    Rows<float> audio;
    float *centred, *samples; /* A span each */
    float *nccf, *norms;      /* For each lag */
};

INLINE int lane_index() { return threadIdx.x % 32; }
INLINE float infinity() { return __int_as_float(0x7F800000); }
INLINE float over_root(float above, float square) { return square > 0 ? above / sqrtf(square) : 0; }

/* The first state with the least sum of its cost and that of a move to `target`. Costs are never negative, so their
 * bits are in the same order as they are. */
INLINE int cheapest(const Search &search, const float *costs, int target, float penalty) {
    uint32_t best = ~0u, where = 0;
    for (int first = lane_index(); first < search.states; first += 32 * LOADS) {
        float loaded[LOADS], distance = target - first;
#pragma unroll
        for (int i = 0; i < LOADS; i++) loaded[i] = first + 32 * i < search.states ? costs[first + 32 * i] : infinity();
#pragma unroll
        for (int i = 0; i < LOADS; i++, distance -= 32) {
            uint32_t cost = __float_as_uint(distance * distance * penalty + loaded[i]);
            if (cost < best) best = cost, where = first + 32 * i;
        }
    }
    where = min(where, search.states - 1u); /* Costs that are NaN lose to the infinities past the last state. */
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(ALL_LANES, best == __reduce_min_sync(ALL_LANES, best) ? where : ~0u);
#else
    return (uint32_t)across_warp((uint64_t)best << 32 | where, [](uint64_t a, uint64_t b) { return min(a, b); });
#endif
}

INLINE float interpolated(const Search &search, const float *nccf, int state) {
    int group = state / 32, first = search.offsets[group], count = search.offsets[group + 1] - first;
    const float *lags = nccf + search.first_lags[group], *weights = search.weights + first * 32 + state % 32;
    float sum = 0;
#pragma unroll 8
    for (int i = 0; i < count; i++) sum = fmaf(lags[i], weights[i * 32], sum);
    return sum;
}

/* A warp adds the samples from `first` to `end` to sums[0], and their squares to sums[1]. */
INLINE void sum_samples(const Rows<float> &audio, int64_t first, int64_t end, double sums[2]) {
    double sum = 0, squares = 0;
#pragma unroll 8
    for (int64_t at = first + lane_index(); at < end; at += 32) {
        double x = audio.at(at);
        sum += x, squares = fma(x, x, squares);
    }
    sums[0] += warp_sum(sum), sums[1] += warp_sum(squares);
}

/* Fills `centred` with the frame at `start`, with zeros outside the audio, less the mean of its first window. */
INLINE void cut(Correlator *w, int64_t start) {
    const Search &search = w->search;
    const int span = search.window + search.last_lag;
    for (int i = threadIdx.x; i < span; i += THREADS) {
        int64_t at = start + i;
        bool inside = at >= 0 && at < w->audio.length;
        float x = inside ? w->audio.at(at) : 0;
        if (inside && search.preemphasis) x -= search.preemphasis * (i && at ? w->audio.at(at - 1) : x);
        w->samples[i] = x;
    }
    __syncthreads();
    float sum = 0;
    for (int i = lane_index(); i < search.window; i += 32) sum += w->samples[i];
    float mean = warp_sum(sum) / search.window;
    for (int i = threadIdx.x; i < span; i += THREADS) w->centred[i] = w->samples[i] - mean;
    __syncthreads();
}

/* Fills `nccf` and `norms`, and `plain` with the NCCF that has no ballast. */
INLINE void correlate(Correlator *w, float ballast, float *plain) {
    const Search &search = w->search;
    for (int lag = threadIdx.x; lag <= search.last_lag - search.first_lag; lag += THREADS) {
        const float *x = w->centred, *y = x + search.first_lag + lag;
        float product = 0, energy = 0, lagged_energy = 0;
        auto add = [&](float a, float b) {
            product = fmaf(a, b, product), energy = fmaf(a, a, energy), lagged_energy = fmaf(b, b, lagged_energy);
        };
        int n = 0;
#pragma unroll 5
        for (; n + 4 <= search.window; n += 4) {
            float4 four = *(const float4 *)(x + n);
            add(four.x, y[n]), add(four.y, y[n + 1]), add(four.z, y[n + 2]), add(four.w, y[n + 3]);
        }
        for (; n < search.window; n++) add(x[n], y[n]);
        float norm = w->norms[lag] = energy * lagged_energy;
        w->nccf[lag] = over_root(product, norm + ballast), plain[lag] = over_root(product, norm);
    }
}

/* The factor by which the second ballast would have changed the NCCF, on average. */
INLINE float correction_of(Correlator *w, const double ballasts[2]) {
    if (ballasts[0] == ballasts[1]) return 1;
    const int lags = w->search.last_lag + 1 - w->search.first_lag;
    float sum = 0;
    for (int lag = lane_index(); lag < lags; lag += 32) sum += w->norms[lag];
    double mean = warp_sum(sum) / lags;
    return mean + ballasts[1] > 0 ? sqrtf((mean + ballasts[0]) / (mean + ballasts[1])) : 0;
}

struct Way {
    float cost;
    int from;
};

/* The cheapest way to `state` from one between `low` and `high`. Trying a few more does no harm. */
INLINE Way reach(const float *costs, int state, int low, int high, float penalty) {
    Way best = {infinity(), low};
    float distance = state - (low & ~3);
    for (int from = low & ~3; from <= high; from += 4) {
        float4 four = *(const float4 *)(costs + from);
        auto add = [&](float before, int offset) {
            float cost = distance * distance * penalty + before;
            best = {fminf(best.cost, cost), cost < best.cost ? from + offset : best.from}, distance--;
        };
        add(four.x, 0), add(four.y, 1), add(four.z, 2), add(four.w, 3);
    }
    return best;
}

/* The same for any state. `bounds` has the predecessor of each group's first state, and then that of the last state. */
INLINE Way way_to(const Search &search, const float *costs, const int *bounds, int state) {
    int first = bounds[state / 32], next = bounds[state / 32 + 1];
    return reach(costs, state, min(first, next), max(first, next), search.penalty);
}

/* Fills those `bounds`, with a block of `warps`. */
INLINE void find_bounds(const Search &search, const float *costs, int *bounds, int warps) {
    for (int group = warps - 1 - threadIdx.x / 32; group <= (search.states + 31) / 32; group += warps)
        bounds[group] = cheapest(search, costs, min(32 * group, search.states - 1), search.penalty);
}

INLINE float own_cost(const Search &search, const float *nccf, float correction, int state) {
    float value = interpolated(search, nccf, state) * correction;
    return fmaf(search.damping[state], value, 1 - value);
}

/* The least `x` of a block of `warps`, for which `room` has a float each. */
INLINE float least_in_block(float x, float *room, int warps) {
    room[threadIdx.x / 32] = x = across_warp(x, [](float a, float b) { return fminf(a, b); });
    __syncthreads();
    for (int warp = 0; warp < warps; warp++) x = fminf(x, room[warp]);
    return x;
}
