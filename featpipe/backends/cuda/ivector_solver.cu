/* A block follows one utterance at a time. Its quadratic term is summed as a triangle in shared memory, if it fits. */
#include "ivector_matrix.cuh"

constexpr int TRIANGLE = DIM * (DIM + 1) / 2, PAIRS_EACH = (TRIANGLE + 2 * THREADS - 1) / (2 * THREADS);
/* A thread's loads are under way together, a RUN of pairs at a time, so that it waits for them only once. */
constexpr int RUN = PAIRS_EACH < 40 ? PAIRS_EACH : 40, RUNS = (PAIRS_EACH + RUN - 1) / RUN;
constexpr int CACHE_LINE = 32; /* Floats */
constexpr int PADDED = 2 * RUNS * RUN * THREADS; /* The triangle with its zeros; ivector_solver.py has the same sum. */

struct IvectorSolver {
    const float *quadratics; /* (gaussians, PADDED) */
    double prior_offset;
    double max_count;
    int gaussians;
    int selected;
    int period;
    bool repeat;
    bool greedy;
};

/* Calls visit(Gaussian, count) for the `entries` pairs that entry(index, Gaussian &) gives, but once for those of a
 * Gaussian among 32 neighbours. Each warp does all of this by itself, which needs no barrier. */
template <class Entry, class Visit> INLINE void for_gaussians(int entries, Entry entry, Visit visit) {
    for (int at = threadIdx.x % 32; at / 32 * 32 < entries; at += 32) {
        int own = 0;
        double count = at < entries ? entry(at, own) : 0;
        for (unsigned left = __ballot_sync(ALL_LANES, count > 0); left;) {
            int first = __ffs(left) - 1, gaussian = __shfl_sync(ALL_LANES, own, first);
            bool same = count > 0 && own == gaussian;
            unsigned lanes = __ballot_sync(ALL_LANES, same);
            left &= ~lanes;
            visit(gaussian, __popc(lanes) > 1 ? warp_sum(same ? count : 0) : __shfl_sync(ALL_LANES, count, first));
        }
    }
}

/* Adds a Gaussian's quadratic term to the triangle. A thread always has the same elements, so it needs no barrier. */
INLINE void add_quadratic(const IvectorSolver &p, int gaussian, double count, double2 *triangle) {
    const float2 *terms = (const float2 *)p.quadratics + (int64_t)gaussian * (PADDED / 2) + threadIdx.x;
    triangle += threadIdx.x;
#pragma unroll 1
    for (int run = 0; run < RUNS; run++, terms += RUN * THREADS, triangle += RUN * THREADS) {
        float2 loaded[RUN];
#pragma unroll
        for (int i = 0; i < RUN; i++) loaded[i] = __ldcg(terms + i * THREADS);
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            double2 &sum = triangle[i * THREADS];
            sum = {fma(count, (double)loaded[i].x, sum.x), fma(count, (double)loaded[i].y, sum.y)};
        }
    }
}

/* Fills the triangle from a stream's state, or else with zeros. */
INLINE void load_triangle(const double *stored, double *triangle) {
#pragma unroll 1
    for (int first = 0; first < PADDED; first += 2 * RUN * THREADS) {
        const double *from = stored + first + threadIdx.x;
        int left = stored ? TRIANGLE - first - threadIdx.x : 0;
        double loaded[2 * RUN];
#pragma unroll
        for (int i = 0; i < 2 * RUN; i++) loaded[i] = i * THREADS < left ? __ldcs(from + i * THREADS) : 0;
#pragma unroll
        for (int i = 0; i < 2 * RUN; i++) triangle[first + threadIdx.x + i * THREADS] = loaded[i];
    }
    __syncthreads();
}

/* An utterance's totals while a block follows it. Every thread has the count, and its dimension of the rest. */
struct Totals {
    double count, linear;

    /* Adds frames, also to the counts by Gaussian and to the triangle unless those are null. */
    INLINE void add(const IvectorSolver &p, const Rows<float> &rows, int64_t from, int64_t to, double *by_gaussian,
                    double2 *triangle) {
        /* Frames count from `from` here. The first `old` are in the ring, from its row `oldest` on. */
        int frames = to - from, old = max64(0, rows.seen - from), oldest = old ? from % rows.kept : 0;
        const float *fresh = rows.chunk + (from - rows.seen) * rows.dim;
        auto row = [&](int frame) {
            int in_ring = oldest + frame < rows.kept ? oldest + frame : oldest + frame - rows.kept;
            return frame < old ? rows.ring + in_ring * rows.dim : fresh + frame * rows.dim;
        };
        /* The next period's frames can come while this one is solved. */
        int next = min64(p.period, rows.length - to) * rows.dim, ahead = threadIdx.x * CACHE_LINE;
        if (next && ahead < next + CACHE_LINE)
            asm("prefetch.global.L1 [%0];" ::"l"(fresh + frames * rows.dim + min(ahead, next - 1)));
        auto entry = [&](int at, int &gaussian) {
            const float *posterior = row(at / p.selected) + DIM + at % p.selected;
            gaussian = min(max((int)posterior[p.selected], 0), p.gaussians - 1); /* Saved state may be damaged. */
            return *posterior;
        };
#pragma unroll 5
        for (int frame = 0; frame < frames; frame++) linear += own_dimension() < DIM ? row(frame)[own_dimension()] : 0;
        for_gaussians(frames * p.selected, entry, [&](int gaussian, double sum) {
            if (triangle) add_quadratic(p, gaussian, sum, triangle);
            if (by_gaussian && threadIdx.x == 0) atomicAdd(by_gaussian + gaussian, sum); /* It does not wait. */
            count += sum;
        });
    }
};

/* Calls update(from, to, whether to solve) with the frames of each period, and write(row of the item) for each row.
 * The frames after the last period get an update too, if they count. */
template <class Update, class Write>
INLINE void follow(const IvectorSolver &p, const Item &item, Update update, Write write) {
    int rows = item.out_size + (item.last && p.repeat && !p.greedy && item.seen + item.size);
    for (int row = 0, phase = p.repeat ? item.done % p.period : 0; row < rows; row++) {
        int64_t end = (item.done + row) * (p.repeat ? 1 : p.period) + 1, length = item.seen + item.size;
        bool final = end > length;
        int64_t from = final ? length - (length - 1) % p.period : max64(0, end - p.period);
        if (final || phase == 0) update(from, min64(end, length), final == p.greedy);
        if (row < item.out_size) write(row);
        if (p.repeat && ++phase == p.period) phase = 0;
    }
}

/* A block for each item. `out` is zero beforehand. */
extern "C" __global__ void ivector_totals(const Item *items, IvectorSolver p, const float *data, double *out) {
    Item item = items[blockIdx.x];
    out += (int64_t)blockIdx.x * (LINEAR + DIM + p.gaussians);
    Rows<float> rows(item, data, nullptr, 1, DIM + 2 * p.selected);
    Totals totals = {};
    auto update = [&](int64_t from, int64_t to, bool) { totals.add(p, rows, from, to, out + LINEAR + DIM, nullptr); };
    follow(p, item, update, [](int) {});
    if (own_dimension() < DIM) out[LINEAR + own_dimension()] = totals.linear;
    if (threadIdx.x == 0) out[COUNT] = totals.count;
}

/* Blocks take items from `taken`, which starts at zero, because each needs `work_size` doubles of `work`. The kept
 * arrays are by slot, or all null. */
extern "C" __global__ __launch_bounds__(THREADS) void ivector_solver(const Item *items, int count, IvectorSolver p,
    const float *data, const float *history, int kept, const double *speakers, double *kept_totals,
    double *kept_quadratics, double *kept_ivectors, float *out, int32_t *taken, double *work, int64_t work_size) {
    __shared__ double2 on_chip[ON_CHIP ? PADDED / 2 : 1];
    __shared__ int index;
    __shared__ Item item;
    double *triangle = ON_CHIP ? (double *)on_chip : work + (blockIdx.x + 1) * work_size - PADDED;
    int own = own_dimension();
    double mean = own == 0 ? p.prior_offset : 0;
    auto totals_in = [&](auto *all) { return all + item.slot * (LINEAR + DIM + p.gaussians); };
    for (;;) {
        __syncthreads();
        if (threadIdx.x == 0 && (index = atomicAdd(taken, 1)) < count) item = items[index];
        __syncthreads();
        if (index >= count) return;
        bool resumed = kept_totals && item.done, changed = false;
        Totals totals = {};
        double ivector = mean;
        if (resumed) {
            const double *stored = totals_in(kept_totals);
            totals = {stored[COUNT], own < DIM ? stored[LINEAR + own] : 0};
            if (own < DIM) ivector = kept_ivectors[item.slot * DIM + own];
        }

        auto begin = [&] {
            load_triangle(resumed ? kept_quadratics + item.slot * TRIANGLE : nullptr, triangle);
            auto entry = [&](int at, int &gaussian) { return totals_in(speakers)[LINEAR + DIM + (gaussian = at)]; };
            auto add = [&](int gaussian, double sum) { add_quadratic(p, gaussian, sum, (double2 *)triangle); };
            if (speakers && !resumed) for_gaussians(p.gaussians, entry, add);
        };
        auto update = [&](int64_t from, int64_t to, bool solve) {
            if (!changed) begin();
            changed = true;
            const double *speaker = totals_in(speakers);
            double sum = speakers ? speaker[COUNT] : 0, linear = speakers && own < DIM ? speaker[LINEAR + own] : 0;
            Rows<float> rows(item, data, history, kept, DIM + 2 * p.selected);
            double *by_gaussian = kept_totals ? totals_in(kept_totals) + LINEAR + DIM : nullptr;
            totals.add(p, rows, from, to, by_gaussian, (double2 *)triangle);
            if (!solve || !((sum += totals.count) > 0)) return; /* With no frames, it is still the mean. */
            double prior = prior_scale(sum, p.max_count), change;
            if (!conjugate_gradients({triangle, prior}, fma(prior, mean, linear + totals.linear), ivector, change))
                change = floored_step(triangle, prior, change, work + blockIdx.x * work_size);
            ivector += change;
        };
        follow(p, item, update, [&](int row) {
            if (own < DIM) out[(item.out_start + row) * DIM + own] = ivector - mean;
        });

        if (!kept_totals || !changed) continue;
        __syncthreads();
        if (threadIdx.x == 0) totals_in(kept_totals)[COUNT] = totals.count;
        if (own < DIM) totals_in(kept_totals)[LINEAR + own] = totals.linear;
        if (own < DIM) kept_ivectors[item.slot * DIM + own] = ivector;
        double *stored = kept_quadratics + item.slot * TRIANGLE;
#pragma unroll 16
        EACH(i, TRIANGLE) __stcs(stored + i, triangle[i]);
    }
}
