/* Conjugate gradients on one small symmetric matrix, by a block in which each thread looks after two dimensions.
 *
 * A step is a short chain of waits, so speed comes from having many blocks on a multiprocessor, and registers limit
 * those. The steps therefore use each element rounded to its upper 32 bits. That changes the matrix by a millionth but
 * keeps it symmetric, and the first residual is exact, so it does not move the solution. */
#include "common.cuh"

#ifndef DIM
#define DIM 100
#endif

constexpr int WARPS = (DIM + 63) / 64, THREADS = 32 * WARPS, GROUPS = THREADS / 4;
constexpr int ROWS = (DIM + GROUPS - 1) / GROUPS, COLUMNS = (DIM + 3) / 4;
constexpr bool ON_CHIP = DIM <= 100; /* A larger matrix is read from global memory at every step. */

/* A thread's two values of a vector. They are zero where it has no dimension. */
struct Pair {
    double a, b;

    INLINE Pair plus(double factor, Pair other) const { return {fma(factor, other.a, a), fma(factor, other.b, b)}; }
    INLINE double dot(Pair other) const { return fma(a, other.a, b * other.b); }
};

/* The first of the thread's dimensions. The second is GROUPS further, and either may be past the end. */
INLINE int own_dimension() { return threadIdx.x / 4 + threadIdx.x % 4 * 2 * GROUPS; }

template <class Value> INLINE Pair gathered(Value value) {
    int own = own_dimension();
    return {own < DIM ? value(own) : 0.0, own + GROUPS < DIM ? value(own + GROUPS) : 0.0};
}

template <class Store> INLINE void scatter(Pair pair, Store store) {
    if (own_dimension() < DIM) store(own_dimension(), pair.a);
    if (own_dimension() + GROUPS < DIM) store(own_dimension() + GROUPS, pair.b);
}

INLINE double warp_sum(double x) {
    for (int step = 16; step; step /= 2) x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

INLINE double team_sum(double x) {
    __shared__ double warp_sums[WARPS];
    x = warp_sum(x);
    __syncthreads();
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = x;
    __syncthreads();
    x = warp_sums[0];
    for (int warp = 1; warp < WARPS; warp++) x += warp_sums[warp];
    return x;
}

/* The lanes that differ in the bit `step` share out their first 2 `half` sums, and each adds up the half that it gets. */
template <int SIZE> INLINE void exchange(double (&sums)[SIZE], int half, int step) {
    bool upper = threadIdx.x & step;
#pragma unroll
    for (int i = 0; i < half; i++) {
        double sent = upper ? sums[i] : sums[i + half];
        sums[i] = (upper ? sums[i + half] : sums[i]) + __shfl_xor_sync(ALL_LANES, sent, step);
    }
}

/* Sums four values over the block, with a barrier. Another must come before the next call. */
INLINE void sum_four(double (&x)[4]) {
    __shared__ __align__(16) double warp_sums[WARPS][4];
    exchange(x, 2, 16), exchange(x, 1, 8);
    for (int step = 4; step; step /= 2) x[0] += __shfl_xor_sync(ALL_LANES, x[0], step);
    if (threadIdx.x % 8 == 0) warp_sums[threadIdx.x / 32][threadIdx.x % 32 / 8] = x[0];
    __syncthreads();
    for (int i = 0; i < 4; i++) {
        x[i] = warp_sums[0][i];
        for (int warp = 1; warp < WARPS; warp++) x[i] += warp_sums[warp][i];
    }
}

#define EACH(i, count) for (int i = threadIdx.x; i < (count); i += THREADS)
#define BARRIER __syncthreads
#include "../ivector.h"

__shared__ __align__(16) double multiplied[4][(COLUMNS + 1) / 2 * 2]; /* Dimension i is at [i % 4][i / 4]. */

/* A triangle, plus `prior` on the diagonal. Thread 4 g + c has the rows g + GROUPS r and the columns c + 4 j. */
struct Matrix {
    const double *triangle;
    double prior;
    int upper_bits[ON_CHIP ? ROWS : 1][ON_CHIP ? COLUMNS : 1];

    INLINE double element(int r, int j, int thread) const {
        int row = thread / 4 + GROUPS * r, column = thread % 4 + 4 * j;
        if (GROUPS * (r + 1) > DIM && row >= DIM) return 0;
        if (4 * (j + 1) > DIM && column >= DIM) return 0;
        if (4 * j + 3 <= GROUPS * r) return triangle[row_start(row) + column];
        if (4 * j >= GROUPS * (r + 1) - 1) return triangle[row_start(column) + row];
        return triangle[triangle_index(row, column)];
    }

    /* A barrier must come between two products. */
    template <class Element> INLINE Pair product(Pair x, Element element) const {
        scatter(x, [](int i, double value) { multiplied[i % 4][i / 4] = value; });
        __syncthreads();
        double sums[8] = {};
#pragma unroll(ON_CHIP ? COLUMNS : 1)
        for (int j = 0; j < COLUMNS; j++) {
            double value = 4 * (j + 1) <= DIM || threadIdx.x % 4 + 4 * j < DIM ? multiplied[threadIdx.x % 4][j] : 0;
#pragma unroll
            for (int r = 0; r < ROWS; r++) sums[r] = fma(element(r, j), value, sums[r]);
        }
        exchange(sums, 4, 2), exchange(sums, 2, 1);
        return Pair{sums[0], sums[1]}.plus(prior, x);
    }

    /* The exact product, during which the elements are taken into registers. */
    INLINE Pair first_product(Pair x) {
        /* The shuffle hides that this never changes, or the compiler would keep every index in a register. */
        int thread = __shfl_sync(ALL_LANES, threadIdx.x, threadIdx.x % 32) & 1023;
        return product(x, [&](int r, int j) {
            double value = element(r, j, thread);
            if constexpr (ON_CHIP) upper_bits[r][j] = __double2hiint(value) + ((unsigned)__double2loint(value) >> 31);
            return value;
        });
    }

    /* `zero` is 0, but the compiler must not know, or it would widen the elements once and for all. */
    INLINE Pair times(Pair x, int zero) const {
        if constexpr (!ON_CHIP) return product(x, [&](int r, int j) { return element(r, j, threadIdx.x); });
        int zeros[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) zeros[r] = zero >> r;
        return product(x, [&](int r, int j) { return __hiloint2double(upper_bits[r][j], zeros[r]); });
    }
};

/* Takes the steps from `start`. Returns false if they did harm, and then `change` is the first residual instead.
 *
 * Each step takes its four sums at once, and the next residual's square follows from those. A residual is refreshed in
 * a round of its own, so that the product's code stands only once. */
INLINE bool conjugate_gradients(Matrix matrix, Pair linear, Pair start, Pair &change) {
    __shared__ Pair first_residuals[THREADS];
    Pair residual = first_residuals[threadIdx.x] = linear.plus(-1, matrix.first_product(start)), direction = residual;
    double first = 0, refreshed = 0, square = 0;
    bool refreshing = false;
    change = {};
    __syncthreads();
    for (int step = 0; step < STEPS && step < DIM + SPARE_STEPS; step += !refreshing) {
        Pair image = matrix.times(refreshing ? change : direction, step >> 30);
        if (refreshing) residual = first_residuals[threadIdx.x].plus(-1, image);
        double sums[4] = {residual.dot(residual), direction.dot(image), residual.dot(image), image.dot(image)};
        sum_four(sums);
        if (!(sums[0] > SMALLEST_DOUBLE)) return true;
        double inverse = __drcp_rn(refreshing ? square : sums[1]), growth;
        if (refreshing) {
            growth = (refreshed = sums[0]) * inverse, square = sums[0], refreshing = false;
        } else {
            if (step == 0) first = refreshed = sums[0];
            double length = sums[0] * inverse;
            change = change.plus(length, direction), residual = residual.plus(-length, image);
            growth = fma(fma(length, sums[3], -2 * sums[2]), inverse, 1.0), square = growth * sums[0];
            refreshing = square < REFRESH * refreshed || square > refreshed * (1 / REFRESH);
            if (refreshing) square = sums[0];
        }
        if (!refreshing) direction = residual.plus(growth, direction);
    }
    if (square <= first || square <= first + NEGLIGIBLE * team_sum(linear.dot(linear))) return true;
    change = first_residuals[threadIdx.x];
    return false;
}

/* The step that replaces those. The triangle waits in `work` meanwhile. */
__device__ __noinline__ Pair floored_step(double *triangle, double prior, Pair residual, double *work) {
    __shared__ double vectors[FLOORED_VECTORS(DIM)];
    double *saved = work + FLOORED_WORK(DIM), *x = (double *)multiplied;
    EACH(i, row_start(DIM)) saved[i] = triangle[i];
    __syncthreads();
    scatter(residual, [&](int i, double value) { x[i] = value, triangle[triangle_index(i, i)] += prior; });
    __syncthreads();
    floored_solve(triangle, DIM, x, vectors, work);
#pragma unroll 16
    EACH(i, row_start(DIM)) triangle[i] = __ldcg(saved + i);
    __syncthreads();
    return gathered([&](int i) { return x[i]; });
}
