/* A block follows one utterance at a time, with a thread for each dimension of the i-vector.
 *
 * The quadratic term is summed as a triangle in shared memory. For each solution the threads take it into registers,
 * in groups of eight that share ROWS rows. Above 100 dimensions it fits neither, and stays in global memory. */
#include "common.cuh"

#ifndef DIM
#define DIM 100
#endif

constexpr int THREADS = (DIM + 31) / 32 * 32, WARPS = THREADS / 32, GROUPS = THREADS / 8;
constexpr int ROWS = (DIM + GROUPS - 1) / GROUPS, COLUMNS = (DIM + 7) / 8;
constexpr int TRIANGLE = DIM * (DIM + 1) / 2, QUADS = (TRIANGLE + 3) / 4;
constexpr bool ON_CHIP = DIM <= 100;

__shared__ double warp_sums[2][WARPS][4];

/* Sums four values over the block, and waits for all threads. Calls must alternate `side`, or have a barrier between. */
INLINE void sum_four(double (&x)[4], int side) {
    int lane = threadIdx.x % 32;
    bool upper = lane & 16, odd = lane & 8;
    double a = (upper ? x[2] : x[0]) + __shfl_xor_sync(ALL_LANES, upper ? x[0] : x[2], 16);
    double b = (upper ? x[3] : x[1]) + __shfl_xor_sync(ALL_LANES, upper ? x[1] : x[3], 16);
    a = (odd ? b : a) + __shfl_xor_sync(ALL_LANES, odd ? a : b, 8);
    for (int step = 4; step; step /= 2) a += __shfl_xor_sync(ALL_LANES, a, step);
    if (lane % 8 == 0) warp_sums[side][threadIdx.x / 32][lane / 8] = a;
    __syncthreads();
    for (int i = 0; i < 4; i++) {
        x[i] = warp_sums[side][0][i];
        for (int warp = 1; warp < WARPS; warp++) x[i] += warp_sums[side][warp][i];
    }
}

INLINE double warp_sum(double x) {
    for (int step = 16; step; step /= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

INLINE double team_sum(double x) {
    x = warp_sum(x);
    __syncthreads();
    if (threadIdx.x % 32 == 0) warp_sums[1][threadIdx.x / 32][0] = x;
    __syncthreads();
    x = 0;
    for (int warp = 0; warp < WARPS; warp++) x += warp_sums[1][warp][0];
    return x;
}

#define EACH(i, from, to) if (int i = threadIdx.x; i >= from && i < to)
#define BARRIER __syncthreads
#define UNROLLED _Pragma("unroll 16")
#define ACROSS(i, j, n) ((j) * (n) + (i))
#include "../ivector.h"

struct IvectorSolver {
    const float *quadratics; /* (gaussians, 4 QUADS) */
    double prior_offset;
    double max_count;
    int gaussians;
    int selected;
    int period;
    bool repeat;
    bool greedy;
};

/* The dimension that a thread looks after, or DIM and above for none. */
INLINE int own_dimension() { return threadIdx.x % 8 < ROWS ? threadIdx.x / 8 + threadIdx.x % 8 * GROUPS : DIM; }

/* Thread 8 g + c has the rows g + GROUPS r and the columns c + 8 j. */
struct Matrix {
    const double *triangle;
    double prior, held[ON_CHIP ? ROWS : 1][ON_CHIP ? COLUMNS : 1];

    INLINE double element(int r, int j, int thread) const {
        int row = thread / 8 + GROUPS * r, column = thread % 8 + 8 * j;
        if (GROUPS * (r + 1) > DIM && row >= DIM) return 0;
        if (8 * (j + 1) > DIM && column >= DIM) return 0;
        if (8 * j + 7 <= GROUPS * r) return triangle[row * (row + 1) / 2 + column];
        if (8 * j >= GROUPS * (r + 1) - 1) return triangle[column * (column + 1) / 2 + row];
        return triangle[triangle_index(row, column)];
    }

    INLINE Matrix(const double *triangle, double prior) : triangle(triangle), prior(prior) {
        if constexpr (ON_CHIP) {
            /* The shuffle hides that this never changes, or the compiler would keep every index in a register. */
            int thread = __shfl_sync(ALL_LANES, threadIdx.x, threadIdx.x % 32);
#pragma unroll
            for (int r = 0; r < ROWS; r++)
#pragma unroll
                for (int j = 0; j < COLUMNS; j++) held[r][j] = element(r, j, thread);
        }
    }

    /* Each thread gives its dimension of a vector, and gets that of the product. A barrier must follow. */
    INLINE double times(double own) const {
        __shared__ double vector[THREADS];
        if (own_dimension() < DIM) vector[own_dimension()] = own;
        __syncthreads();
        double sums[8] = {};
#pragma unroll(ON_CHIP ? COLUMNS : 1)
        for (int j = 0; j < COLUMNS; j++) {
            int column = threadIdx.x % 8 + 8 * j;
            double x = 8 * (j + 1) <= DIM || column < DIM ? vector[column] : 0;
#pragma unroll
            for (int r = 0; r < ROWS; r++) sums[r] = fma(ON_CHIP ? held[r][j] : element(r, j, threadIdx.x), x, sums[r]);
        }
        /* Each exchange halves the rows that a thread holds, until it has the whole sum of its own. */
#pragma unroll
        for (int half = 4; half; half /= 2) {
            bool upper = threadIdx.x & half;
#pragma unroll
            for (int r = 0; r < half; r++) {
                double sent = upper ? sums[r] : sums[r + half];
                sums[r] = (upper ? sums[r + half] : sums[r]) + __shfl_xor_sync(ALL_LANES, sent, half);
            }
        }
        return fma(prior, own, sums[0]);
    }
};

/* Returns whether the steps did harm. They wait for sums most of the time, so each takes its four at once, and the next
 * residual's square follows from those. */
INLINE bool conjugate_gradients(const Matrix &matrix, double linear, double &x) {
    double residual = linear - matrix.times(x), direction = residual;
    double start[4] = {residual * residual, linear * linear, 0, 0};
    sum_four(start, 0);
    double refreshed = start[0], square = start[0], bar = start[0] + NEGLIGIBLE * start[1];
    for (int step = 0; step < STEPS && step < DIM + SPARE_STEPS && square > 0; step++) {
        double inverse = 1 / square, image = matrix.times(direction);
        double sums[4] = {direction * residual, direction * image, residual * image, image * image};
        sum_four(sums, 0);
        double length = sums[0] / sums[1], next = fma(length, fma(length, sums[3], -2 * sums[2]), square);
        x = fma(length, direction, x), residual = fma(-length, image, residual);
        if (next < REFRESH * refreshed || next > refreshed * (1 / REFRESH)) {
            residual = linear - matrix.times(x);
            next = refreshed = team_sum(residual * residual);
        }
        if (next <= SMALLEST_DOUBLE) break;
        direction = fma(next * inverse, direction, residual), square = next;
    }
    return square > bar;
}

/* The step that replaces those, for a thread's dimension. */
__device__ __noinline__ double floored_step(const double *triangle, double prior, double linear, double x, double *work) {
    __shared__ double vectors[FLOORED_VECTORS(DIM)], residual[DIM];
    int own = own_dimension();
    if (own < DIM) vectors[own] = x, residual[own] = linear;
    __syncthreads();
    EACH(i, 0, DIM) {
        double sum = residual[i];
        for (int j = 0; j < DIM; j++) {
            double element = work[ACROSS(i, j, DIM)] = triangle[triangle_index(i, j)] + (i == j) * prior;
            sum = fma(-element, vectors[j], sum);
        }
        residual[i] = sum;
    }
    __syncthreads();
    floored_solve(work, vectors, DIM, residual);
    return own < DIM ? residual[own] : 0;
}

/* Calls visit(Gaussian, count) for the `entries` pairs that entry(index, Gaussian &) gives, but once for those of a
 * Gaussian among 32 neighbours. Each warp does all of this by itself, which needs no barrier. */
template <class Entry, class Visit> INLINE void for_gaussians(int64_t entries, Entry entry, Visit visit) {
    for (int64_t at = threadIdx.x % 32; at - threadIdx.x % 32 < entries; at += 32) {
        int own = 0;
        double count = at < entries ? entry(at, own) : 0;
        for (unsigned left = __ballot_sync(ALL_LANES, count > 0); left;) {
            int gaussian = __shfl_sync(ALL_LANES, own, __ffs(left) - 1);
            bool same = count > 0 && own == gaussian;
            left &= ~__ballot_sync(ALL_LANES, same);
            visit(gaussian, warp_sum(same ? count : 0));
        }
    }
}

/* Adds the entries' quadratic terms to the triangle. A thread always has the same elements, so it needs no barrier. */
template <class Entry> INLINE void add_quadratics(const IvectorSolver &p, int64_t entries, Entry entry, double *triangle) {
    constexpr int EACH_THREAD = ON_CHIP ? (QUADS + THREADS - 1) / THREADS : 4;
    for (int first = threadIdx.x; first - threadIdx.x < QUADS; first += EACH_THREAD * THREADS) {
        double sums[EACH_THREAD][4] = {};
        for_gaussians(entries, entry, [&](int gaussian, double count) {
            const float4 *terms = (const float4 *)p.quadratics + (int64_t)gaussian * QUADS;
#pragma unroll
            for (int i = 0; i < EACH_THREAD; i++) {
                float4 four = __ldg(terms + min(first + i * THREADS, QUADS - 1));
                sums[i][0] = fma(count, (double)four.x, sums[i][0]), sums[i][1] = fma(count, (double)four.y, sums[i][1]);
                sums[i][2] = fma(count, (double)four.z, sums[i][2]), sums[i][3] = fma(count, (double)four.w, sums[i][3]);
            }
        });
#pragma unroll
        for (int i = 0; i < EACH_THREAD; i++) {
            if (first + i * THREADS >= QUADS) break;
            double2 *pairs = (double2 *)triangle + 2 * (first + i * THREADS), low = pairs[0], high = pairs[1];
            pairs[0] = {low.x + sums[i][0], low.y + sums[i][1]}, pairs[1] = {high.x + sums[i][2], high.y + sums[i][3]};
        }
    }
}

/* An utterance's totals while a block follows it: every thread has the count, and its dimension of the linear term. */
struct Totals {
    double count, linear, *by_gaussian;

    /* Adds frames, also to the triangle unless that is null. The counts by Gaussian are left out if they are null. */
    INLINE void add(const IvectorSolver &p, const Rows<float> &rows, int64_t from, int64_t to, double *triangle) {
        int own = own_dimension();
        auto entry = [&](int64_t at, int &gaussian) {
            int64_t frame = at < 1 << 30 ? (int)at / p.selected : at / p.selected; /* The short division is far faster. */
            int column = DIM + at - frame * p.selected;
            gaussian = min(max((int)rows.at(from + frame, column + p.selected), 0), p.gaussians - 1);
            return rows.at(from + frame, column);
        };
#pragma unroll 5
        for (int64_t frame = from; frame < to; frame++) linear += own < DIM ? rows.at(frame, own) : 0;
        for_gaussians((to - from) * p.selected, entry, [&](int gaussian, double sum) {
            count += sum;
            if (by_gaussian && threadIdx.x == 0) atomicAdd(by_gaussian + gaussian, sum); /* It does not wait. */
        });
        if (triangle) add_quadratics(p, (to - from) * p.selected, entry, triangle);
    }
};

/* Calls update(from, to, whether to solve) with the frames of each period, write(row of the item) for each row, and
 * rest(from, to) with the frames that count although no period ends with them. */
template <class Update, class Write, class Rest>
INLINE void follow(const IvectorSolver &p, const Item &item, Update update, Write write, Rest rest) {
    int64_t length = item.seen + item.size;
    for (int64_t row = item.done, phase = p.repeat ? row % p.period : 0; row < item.done + item.out_size; row++) {
        int64_t end = (p.repeat ? row : row * p.period) + 1;
        bool final = end > length;
        if (final || phase == 0)
            update(final ? length - (length - 1) % p.period : max64(0, end - p.period), min64(end, length), final == p.greedy);
        write(row - item.done);
        if (p.repeat && ++phase == p.period) phase = 0;
    }
    if (item.last && p.repeat && !p.greedy && length) rest(length - (length - 1) % p.period, length);
}

/* A block for each item. `out` is zero beforehand. */
extern "C" __global__ void ivector_totals(const Item *items, IvectorSolver p, const float *data, double *out) {
    const Item &item = items[blockIdx.x];
    out += (int64_t)blockIdx.x * (LINEAR + DIM + p.gaussians);
    Rows<float> rows(item, data, nullptr, 1, DIM + 2 * p.selected);
    Totals totals = {0, 0, out + LINEAR + DIM};
    auto add = [&](int64_t from, int64_t to, bool = false) { totals.add(p, rows, from, to, nullptr); };
    follow(p, item, add, [](int64_t) {}, add);
    if (own_dimension() < DIM) out[LINEAR + own_dimension()] = totals.linear;
    if (threadIdx.x == 0) out[COUNT] = totals.count;
}

/* Blocks take items from `taken`, which starts at zero, because each needs `work_size` doubles of `work`. The kept
 * arrays are by slot, or all null. */
extern "C" __global__ __launch_bounds__(THREADS) void ivector_solver(const Item *items, int count, IvectorSolver p,
    const float *data, const float *history, int kept, const double *speakers, double *kept_totals,
    double *kept_quadratics, double *kept_ivectors, float *out, int32_t *taken, double *work, int64_t work_size) {
    __shared__ double2 on_chip[ON_CHIP ? 2 * QUADS : 1];
    __shared__ int index;
    __shared__ Item item;
    work += blockIdx.x * work_size;
    double *triangle = ON_CHIP ? (double *)on_chip : work, *rare = work + (ON_CHIP ? 0 : 4 * QUADS);
    int own = own_dimension(), totals_size = LINEAR + DIM + p.gaussians;
    double mean = own == 0 ? p.prior_offset : 0;
    for (;;) {
        __syncthreads();
        if (threadIdx.x == 0 && (index = atomicAdd(taken, 1)) < count) item = items[index];
        __syncthreads();
        if (index >= count) return;
        const double *speaker = speakers ? speakers + item.slot * totals_size : nullptr;
        Totals totals = {};
        if (kept_totals) {
            double *stored = kept_totals + item.slot * totals_size;
            totals = {stored[COUNT], own < DIM ? stored[LINEAR + own] : 0, stored + LINEAR + DIM};
        }
        bool resumed = kept_totals && item.done, changed = false;
        double x = resumed && own < DIM ? kept_ivectors[item.slot * DIM + own] : mean;
        auto rows = [&] { return Rows<float>(item, data, history, kept, DIM + 2 * p.selected); };

        auto load_triangle = [&] {
#pragma unroll 20
            for (int i = threadIdx.x; i < 4 * QUADS; i += THREADS)
                triangle[i] = resumed && i < TRIANGLE ? __ldcs(kept_quadratics + item.slot * TRIANGLE + i) : 0;
            __syncthreads();
            auto entry = [&](int64_t at, int &gaussian) { return speaker[LINEAR + DIM + (gaussian = at)]; };
            if (speaker && !resumed) add_quadratics(p, p.gaussians, entry, triangle);
        };
        auto update = [&](int64_t from, int64_t to, bool solve) {
            if (!changed) load_triangle();
            changed = true;
            totals.add(p, rows(), from, to, triangle);
            if (!solve) return;
            __syncthreads();
            double sum = totals.count + (speaker ? speaker[COUNT] : 0), prior = prior_scale(sum, p.max_count);
            double linear = totals.linear + (speaker && own < DIM ? speaker[LINEAR + own] : 0) + prior * mean, start = x;
            if (!(sum > 0)) x = mean;
            else if (conjugate_gradients(Matrix(triangle, prior), linear, x))
                x = start + floored_step(triangle, prior, linear, start, rare);
        };
        auto write = [&](int64_t row) {
            if (own < DIM) out[(item.out_start + row) * DIM + own] = x - mean;
        };
        follow(p, item, update, write, [&](int64_t from, int64_t to) { totals.add(p, rows(), from, to, nullptr); });

        if (!kept_totals) continue;
        __syncthreads();
        double *stored = kept_totals + item.slot * totals_size;
        if (threadIdx.x == 0) stored[COUNT] = totals.count;
        if (own < DIM) stored[LINEAR + own] = totals.linear, kept_ivectors[item.slot * DIM + own] = x;
        for (int i = threadIdx.x; i < TRIANGLE && changed; i += THREADS)
            __stcs(kept_quadratics + item.slot * TRIANGLE + i, triangle[i]);
    }
}
