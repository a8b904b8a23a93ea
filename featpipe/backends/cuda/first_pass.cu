/* A block takes an utterance through ../first_pass.h. To search a frame, each thread has a lag, and then each warp has
 * groups of 32 states. Tracing paths is a chain of small steps, which the first warp takes alone.
 *
 * Best paths never cross. So the predecessors of a group lie between that of its first state and that of the next
 * group's, and only those two need a search through all states.
 */
#include "process_pitch.cuh"

#include "../first_pass.h"

#ifndef WORK_IN_SHARED
#define WORK_IN_SHARED 1 /* 0 if the work space is too large for shared memory */
#endif
constexpr int WARPS = 4, THREADS = 32 * WARPS; /* first_pass.py has the same number. */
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

struct Worker {
    const Search &search;
    const Processing &processing;
    Rows<float> audio;
    int64_t seed;
    int depth;
    /* The parts of the work space. first_pass.py adds up their sizes. */
    float *costs, *next_costs, *centred, *samples, *nccf, *norms, *least;
    int *bounds;
    const float *loaded; /* The row of the lattice that `costs` is a copy of */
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

/* Every warp adds up all of the samples, which is quicker than sharing so few. */
INLINE void add_samples(Worker *w, int64_t first, int64_t end, double sums[2]) {
    double sum = 0, squares = 0;
    for (int64_t at = first + lane_index(); at < end; at += 32) {
        double x = w->audio.at(at);
        sum += x, squares = fma(x, x, squares);
    }
    sums[0] += warp_sum(sum), sums[1] += warp_sum(squares);
}

/* Fills `centred` with the frame at `start`, with zeros outside the audio, less the mean of its first window. */
INLINE void cut(Worker *w, int64_t start) {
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
INLINE void correlate(Worker *w, float ballast, float *plain) {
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
INLINE float correction_of(Worker *w, const double ballasts[2]) {
    if (ballasts[0] == ballasts[1]) return 1;
    const int lags = w->search.last_lag + 1 - w->search.first_lag;
    float sum = 0;
    for (int lag = lane_index(); lag < lags; lag += 32) sum += w->norms[lag];
    double mean = warp_sum(sum) / lags;
    return mean + ballasts[1] > 0 ? sqrtf((mean + ballasts[0]) / (mean + ballasts[1])) : 0;
}

/* The least cost of reaching `state` from one between `low` and `high`. Trying a few more does no harm. */
INLINE float reach(const float *costs, int state, int low, int high, float penalty) {
    float best = infinity(), distance = state - (low & ~3);
    for (int from = low & ~3; from <= high; from += 4) {
        float4 four = *(const float4 *)(costs + from);
        auto add = [&](float cost) { best = fminf(best, distance * distance * penalty + cost), distance--; };
        add(four.x), add(four.y), add(four.z), add(four.w);
    }
    return best;
}

INLINE void fill_row(Worker *w, int64_t start, const double ballasts[2], const float *before, float *row) {
    const Search &search = w->search;
    const int warp = threadIdx.x / 32, groups = (search.states + 31) / 32;
    if (before != w->loaded)
        for (int state = threadIdx.x; state < search.padded; state += THREADS) w->costs[state] = before[state];
    cut(w, start);
    correlate(w, ballasts[0], row + search.padded);
    for (int group = WARPS - 1 - warp; group <= groups; group += WARPS)
        w->bounds[group] = cheapest(search, w->costs, min(32 * group, search.states - 1), search.penalty);
    __syncthreads();
    float correction = correction_of(w, ballasts), least = infinity();
    for (int state = threadIdx.x; state < search.states; state += THREADS) {
        int first = w->bounds[state / 32], next = w->bounds[state / 32 + 1];
        float nccf = interpolated(search, w->nccf, state) * correction;
        float cost = reach(w->costs, state, min(first, next), max(first, next), search.penalty);
        w->next_costs[state] = cost += fmaf(search.damping[state], nccf, 1 - nccf);
        least = fminf(least, cost);
    }
    least = across_warp(least, [](float a, float b) { return fminf(a, b); });
    w->least[warp] = least;
    __syncthreads();
    for (int other = 0; other < WARPS; other++) least = fminf(least, w->least[other]);
    for (int state = threadIdx.x; state < search.padded; state += THREADS)
        row[state] = w->costs[state] = state < search.states ? w->next_costs[state] - least : infinity();
    w->loaded = row;
}

/* The barrier keeps the first warp's tracing from seeing the row change. */
INLINE void clear_row(Worker *w, float *row) {
    __syncthreads();
    for (int i = threadIdx.x; i < w->search.width; i += THREADS) row[i] = 0;
    w->loaded = nullptr;
}

INLINE int joins_and_leads(Worker *w) {
    __syncthreads();
    return threadIdx.x < 32;
}

INLINE int cheapest_state(Worker *w, const float *row) { return cheapest(w->search, row, 0, 0); }
INLINE int state_before(Worker *w, const float *before, int state) {
    return cheapest(w->search, before, state, w->search.penalty);
}
INLINE float pitch_of(Worker *w, int state) { return w->search.pitches[state]; }

INLINE void fill_nccf(Worker *w, const float *lattice, float *path, int64_t first, int64_t end) {
    __syncwarp();
    for (int64_t frame = first + lane_index(); frame < end; frame += 32) {
        const float *row = lattice + (frame + 1) % w->depth * w->search.width;
        float *entry = path + 2 * (frame % w->depth);
        *entry = interpolated(w->search, row + w->search.padded, *entry);
    }
    __syncwarp();
}

INLINE void process_rows(Worker *w, const float *path, int64_t ready, int64_t first, int64_t count, float *out) {
    Item item = {}; /* The path is the history of an item that brings no new frames. */
    item.seen = ready;
    Rows<float> raw(item, nullptr, path, w->depth, 2);
    for (int i = 0; i < count; i++) process_row(w->processing, raw, first + i, w->seed, out + i * w->processing.dim);
}

/* Unless `by_slot`, the fields have a slot for each block. `spill` has `work_floats` for each block, if it is used. */
extern "C" __global__ void __launch_bounds__(THREADS, 4)
first_pass(const Item *items, int count, const float *data, const float *history, int kept, Search search,
           Processing processing, double ballast, Schedule schedule, float *lattice, float *path, float *queue,
           int64_t *queued, double *sums, double *guesses, bool by_slot, float *spill, int work_floats, float *out) {
    extern __shared__ float4 shared[];
    const int span = search.window + search.last_lag, lags = search.last_lag + 1 - search.first_lag;
    float *costs = WORK_IN_SHARED ? (float *)shared : spill + (int64_t)blockIdx.x * work_floats;
    float *next_costs = costs + search.padded, *centred = next_costs + search.padded, *samples = centred + span;
    float *nccf = samples + span, *norms = nccf + lags, *least = norms + lags;
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
        const Item *item = items + index;
        Worker worker = {search, processing, Rows<float>(*item, data, history, kept, 1), item->seed, (int)schedule.depth,
                         costs, next_costs, centred, samples, nccf, norms, least, (int *)(least + WARPS), nullptr};
        Fields fields = {lattice, path, queue, queued, sums, guesses};
        track(&worker, &schedule, ballast, fields, by_slot ? item->slot : blockIdx.x, item, out);
    }
}
