/* A block takes an utterance through ../first_pass.h. Tracing paths is a chain of small steps, which the first warp
 * takes alone. */
#include "pitch_search.cuh"
#include "process_pitch.cuh"

#include "../first_pass.h"

#ifndef WORK_IN_SHARED
#define WORK_IN_SHARED 1 /* 0 if the work space is too large for shared memory */
#endif

struct Worker : Correlator {
    const Processing &processing;
    int64_t seed;
    int depth;
    /* The other parts of the work space. first_pass.py adds up their sizes. */
    float *costs, *next_costs, *least;
    int *bounds;
    const float *loaded; /* The row of the lattice that `costs` is a copy of */
};

/* Every warp adds up all of the samples, which is quicker than sharing so few. */
INLINE void add_samples(Worker *w, int64_t first, int64_t end, double sums[2]) { sum_samples(w->audio, first, end, sums); }

INLINE void fill_row(Worker *w, int64_t start, const double ballasts[2], const float *before, float *row) {
    const Search &search = w->search;
    if (before != w->loaded)
        for (int state = threadIdx.x; state < search.padded; state += THREADS) w->costs[state] = before[state];
    cut(w, start);
    correlate(w, ballasts[0], row + search.padded);
    find_bounds(search, w->costs, w->bounds, WARPS);
    __syncthreads();
    float correction = correction_of(w, ballasts), least = infinity();
    for (int state = threadIdx.x; state < search.states; state += THREADS) {
        float cost = way_to(search, w->costs, w->bounds, state).cost + own_cost(search, w->nccf, correction, state);
        w->next_costs[state] = cost, least = fminf(least, cost);
    }
    least = least_in_block(least, w->least, WARPS);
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
        Correlator correlator = {search, Rows<float>(*item, data, history, kept, 1), centred, samples, nccf, norms};
        Worker worker = {correlator, processing, item->seed, (int)schedule.depth,
                         costs, next_costs, least, (int *)(least + WARPS), nullptr};
        Fields fields = {lattice, path, queue, queued, sums, guesses};
        track(&worker, &schedule, ballast, fields, by_slot ? item->slot : blockIdx.x, item, out);
    }
}
