/* Online CMVN in one pass. Threads run across columns, and tiles across time: a tile starts at a multiple of the
 * window, where the sliding sum is by definition the plain sum of the rows before it, so it needs no other tile. */
#include "sums.cuh"

enum { WINDOW, FRESH, TOTAL }; /* Of a slot's sums */
enum { SPEAKER, FROZEN };      /* Of a slot's utterance parameters */

struct OnlineCmvn {
    const double *global_means;
    const bool *skip;
    double variance_floor;
    int dim;
    int cmn_window;
    int speaker_frames;
    int global_frames;
    bool norm_vars;
};

/* One column of an utterance, at position `at`. */
struct Column {
    const float *data, *ring; /* Such that position t is at data[t * dim], or at ring[t % window * dim] */
    int64_t seen, at;
    int dim, length;
    Sums window, fresh, total;

    INLINE Column(const OnlineCmvn &cmvn, const Item &item, int column, const float *packed, const float *history)
        : data(packed + (item.start - item.seen) * cmvn.dim + column),
          ring(history + item.slot * cmvn.cmn_window * cmvn.dim + column), seen(item.seen), at(item.seen),
          dim(cmvn.dim), length(cmvn.cmn_window) {}

    /* Calls filling(x) for each row of the first window, and full(x) for later ones, with x in the sums. */
    template <class Filling, class Full> INLINE void slide_to(int64_t end, Filling filling, Full full) {
        while (at < end) {
            int64_t boundary = at - at % length + length, stop = min64(end, boundary);
            if (at < length) {
                down_column<false>(data + at * dim, data, stop - at, dim, [&](float x, float) {
                    window.add(x);
                    filling(x);
                });
                fresh = window;
            } else {
                bool in_ring = at - length < seen;
                if (in_ring) stop = min64(stop, seen + length);
                const float *leaving = in_ring ? ring + at % length * dim : data + (at - length) * dim;
                down_column<true>(data + at * dim, leaving, stop - at, dim, [&](float x, float old) {
                    window.add(x), window.remove(old), fresh.add(x);
                    full(x);
                });
            }
            at = stop;
            if (at == boundary) total.add(fresh), window = fresh, fresh = Sums();
        }
    }
};

/* A thread for each (tile, column). `tile_rows` is a multiple of the window. `sums` and `params` may be null. */
extern "C" __global__ void __launch_bounds__(256, 2) /* With fewer registers, loads would wait for each other. */
normalise(const Item *items, int count, int64_t tiles, int64_t tile_rows, OnlineCmvn cmvn, const float *data,
          const float *history, const double *sums, const double *params, float *out, int *flags) {
    const int dim = cmvn.dim, length = cmvn.cmn_window, index = thread_index() % dim;
    if (thread_index() / dim >= tiles) return;
    const Tile tile = find_tile(items, count, thread_index() / dim, tile_rows);
    const Item item = items[tile.item];
    const int64_t aligned = (item.seen + length - 1) / length * length + tile.number * tile_rows;
    const int64_t begin = tile.number ? aligned : item.seen, end = min64(aligned + tile_rows, item.seen + item.size);
    if (begin >= end) return;

    Column column(cmvn, item, index, data, history);
    if (tile.number) {
        column.at = begin;
        column.window = column_sums(column.data + (begin - length) * dim, length, dim);
    } else if (sums) {
        column.window = Sums::load(sums + (item.slot * 3 + WINDOW) * 2 * dim + index, dim);
        column.fresh = Sums::load(sums + (item.slot * 3 + FRESH) * 2 * dim + index, dim);
    }

    const bool skip = cmvn.skip[index];
    out += (item.out_start + begin - item.seen) * dim + index;
    auto emit = [&](float x, Sums from, double frames) {
        float y = normalised(x, from, frames, cmvn.norm_vars, cmvn.variance_floor);
        __stcs(out, skip ? x : y);
        out += dim;
    };
    auto given = [&](int which) { return params + (item.slot * 2 + which) * 2 * (dim + 1); };
    if (params && given(FROZEN)[dim] > 0) {
        const Sums frozen = Sums::load(given(FROZEN) + index, dim + 1);
        const double frames = given(FROZEN)[dim];
        for (int64_t t = begin; t < end; t++) {
            column.fresh.add(column.data[t * dim]);
            emit(column.data[t * dim], frozen, frames);
        }
    } else {
        Sums speaker_means, global_means = Sums::load(cmvn.global_means + index, dim);
        double speaker_frames = 0, global_frames = cmvn.global_frames, missing = length - begin, whole = length;
        if (params && given(SPEAKER)[dim] > 0) {
            speaker_means.add(Sums::load(given(SPEAKER) + index, dim + 1), 1 / given(SPEAKER)[dim]);
            speaker_frames = fmin((double)cmvn.speaker_frames, given(SPEAKER)[dim]);
        }
        auto filling = [&](float x) {
            missing -= 1;
            double from_speaker = missing < speaker_frames ? missing : speaker_frames, rest = missing - from_speaker;
            double from_global = rest < global_frames ? rest : global_frames;
            Sums filled = column.window;
            filled.add(speaker_means, from_speaker), filled.add(global_means, from_global);
            emit(x, filled, whole - (rest - from_global));
        };
        column.slide_to(end, filling, [&](float x) { emit(x, column.window, whole); });
    }
    if (!column.total.finite() || !column.fresh.finite()) atomicOr(flags + tile.item, NOT_FINITE);
}

/* A thread for each (item, column) brings a stream's sums to the end of its chunk, once every tile has read them. */
extern "C" __global__ void advance(const Item *items, int count, OnlineCmvn cmvn, const float *data,
                                   const float *history, double *sums) {
    const int dim = cmvn.dim, index = thread_index() % dim;
    if (thread_index() / dim >= count) return;
    const Item item = items[thread_index() / dim];
    Column column(cmvn, item, index, data, history);
    auto kept = [&](int which) { return sums + (item.slot * 3 + which) * 2 * dim + index; };
    column.window = Sums::load(kept(WINDOW), dim);
    column.fresh = Sums::load(kept(FRESH), dim);
    column.total = Sums::load(kept(TOTAL), dim);
    column.slide_to(item.seen + item.size, [](float) {}, [](float) {});
    column.window.store(kept(WINDOW), dim);
    column.fresh.store(kept(FRESH), dim);
    column.total.store(kept(TOTAL), dim);
}
