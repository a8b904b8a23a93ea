/* The final path of the pitch search through whole utterances. Only the search itself goes frame by frame, so the
 * ballasts and the correlations have kernels of their own. Their arrays have a row for each frame of the `items`. */
#include "pitch_search.cuh"

#ifndef PADDED
#define PADDED 448 /* `Search.padded` */
#endif
constexpr int SEARCH_WARPS = 16; /* One for each of the usual 15 bounds. best_path.py has the same number. */

/* Of `Schedule` in reference/pitch_schedule.py. */
struct Hearing {
    int64_t first_start;
    int64_t shift;
    int64_t period;
    int64_t reach;
    int64_t chunk;
    int64_t recompute_frame;
    double ballast;
    double tolerance;
    bool ballast_online;
};

/* The samples whose variance sets a frame's ballast, as in stages/tracker/ballasts.py. */
INLINE int64_t heard_at(const Hearing &h, int span, int64_t frame, int64_t length, int64_t before_flush) {
    int64_t needed = h.first_start + frame * h.shift + span;
    if (h.ballast_online) return min64(needed, length);
    if ((needed = max64(needed, span)) > before_flush) return length;
    if (!h.chunk) return before_flush;
    int64_t chunks = ((needed - 1) * h.period + h.reach) / h.chunk + 1;
    return min64((chunks * h.chunk - h.reach + h.period - 1) / h.period, before_flush);
}

/* A warp gives an utterance's frames two variances each: the first guess, and its correction. */
extern "C" __global__ void
find_variances(const Item *items, const float *data, Search search, Hearing hearing, double *variances) {
    const Item item = items[blockIdx.x];
    const Rows<float> audio(item, data, nullptr, 0, 1);
    const int64_t before_flush = item.size - hearing.reach / hearing.period;
    double sums[2] = {0, 0}, variance = 0, *own = variances + 2 * (item.out_start - items->out_start);
    int64_t heard = 0;
    auto hear = [&](int64_t end) {
        if (end <= heard) return;
        sum_samples(audio, heard, end, sums), heard = end;
        variance = sums[1] / heard - (sums[0] / heard) * (sums[0] / heard);
    };
    auto hear_frames = [&](int64_t first, int64_t end) {
        for (int64_t frame = first; frame < end; frame++) {
            hear(heard_at(hearing, search.window + search.last_lag, frame, item.size, before_flush));
            if (frame % 32 == lane_index()) own[2 * frame] = own[2 * frame + 1] = variance;
        }
    };
    const int64_t early = min64(hearing.recompute_frame, item.out_size);
    hear_frames(0, early);
    if (early < hearing.recompute_frame) hear(item.size);
    int wrong = 0;
    for (int64_t frame = lane_index(); frame < early; frame += 32)
        wrong |= fabs(own[2 * frame] - variance) > hearing.tolerance * (own[2 * frame] + variance);
    if (warp_sum(wrong))
        for (int64_t frame = lane_index(); frame < early; frame += 32) own[2 * frame + 1] = variance;
    hear_frames(early, item.out_size);
}

/* A frame's row of `correlations` has the NCCF with ballast, the one without, and the correction. */
INLINE int lags_of(const Search &search) { return search.last_lag + 1 - search.first_lag; }
INLINE int64_t correlations_at(const Search &search, int64_t row) { return row * (2 * lags_of(search) + 1); }

extern "C" __global__ void __launch_bounds__(THREADS)
correlate_frames(const Item *items, int count, const float *data, Search search, Hearing hearing,
                 const double *variances, float *correlations) {
    extern __shared__ float4 shared[];
    const int span = search.window + search.last_lag, lags = lags_of(search);
    const int64_t out_row = items->out_start + blockIdx.x;
    const Item &item = items[item_of_row(items, count, out_row)];
    float *centred = (float *)shared, *row = correlations + correlations_at(search, blockIdx.x);
    Correlator frame = {search, Rows<float>(item, data, nullptr, 0, 1), centred, centred + span, row, centred + 2 * span};
    const double guessed = variances[2 * blockIdx.x] * search.window, known = variances[2 * blockIdx.x + 1] * search.window;
    const double ballasts[] = {hearing.ballast * (guessed * guessed), hearing.ballast * (known * known)};
    cut(&frame, hearing.first_start + (out_row - item.out_start) * hearing.shift);
    correlate(&frame, ballasts[0], row + lags);
    __syncthreads();
    if (threadIdx.x < 32) row[2 * lags] = correction_of(&frame, ballasts);
}

/* A block searches an utterance, notes the predecessor of each state, and follows those back from the best end. */
extern "C" __global__ void __launch_bounds__(32 * SEARCH_WARPS, 2)
search_frames(const Item *items, Search search, const float *correlations, int16_t *predecessors, float *out) {
    __shared__ __align__(16) float costs[PADDED];
    __shared__ float next_costs[PADDED], leasts[SEARCH_WARPS];
    __shared__ int bounds[PADDED / 32 + 1];
    const Item &item = items[blockIdx.x];
    const int frames = item.out_size, lags = lags_of(search), threads = 32 * SEARCH_WARPS;
    const int64_t first = item.out_start - items->out_start;
    predecessors += first * PADDED, out += 2 * item.out_start;
    for (int state = threadIdx.x; state < PADDED; state += threads) costs[state] = state < search.states ? 0 : infinity();
    __syncthreads();
    for (int frame = 0; frame < frames; frame++) {
        const float *nccf = correlations + correlations_at(search, first + frame);
        for (int state = threadIdx.x; state < search.states; state += threads)
            next_costs[state] = own_cost(search, nccf, nccf[2 * lags], state);
        find_bounds(search, costs, bounds, SEARCH_WARPS);
        __syncthreads();
        float least = infinity();
        for (int state = threadIdx.x; state < search.states; state += threads) {
            Way way = way_to(search, costs, bounds, state);
            predecessors[(int64_t)frame * PADDED + state] = way.from;
            least = fminf(least, next_costs[state] += way.cost);
        }
        least = least_in_block(least, leasts, SEARCH_WARPS);
        for (int state = threadIdx.x; state < search.states; state += threads) costs[state] = next_costs[state] - least;
        __syncthreads();
    }
    if (threadIdx.x < 32) {
        int state = cheapest(search, costs, 0, 0);
        for (int frame = frames - 1; frame >= 0 && !threadIdx.x; frame--)
            out[2 * frame] = state, state = predecessors[(int64_t)frame * PADDED + state];
    }
    __syncthreads();
    for (int frame = threadIdx.x; frame < frames; frame += threads) {
        const int state = out[2 * frame];
        out[2 * frame] = interpolated(search, correlations + correlations_at(search, first + frame) + lags, state);
        out[2 * frame + 1] = search.pitches[state];
    }
}
