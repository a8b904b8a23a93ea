/* Conjugate gradients on one small symmetric matrix, by a block with a thread for each dimension.
 *
 * The matrix is held in registers, which leaves room for two such blocks on a multiprocessor. A step is a chain of
 * waits for shuffles and barriers, and that chain bounds the speed. Rounding the elements to 32 bits makes room for
 * three or four blocks, but widening them again lengthens the chain nearly as much. Sums through shared
 * memory are slower than shuffles. */
#include "common.cuh"

#ifndef DIM
#define DIM 100
#endif

constexpr int WARPS = (DIM + 31) / 32, THREADS = 32 * WARPS, GROUPS = THREADS / 8;
constexpr int ROWS = (DIM + GROUPS - 1) / GROUPS, COLUMNS = (DIM + 7) / 8;
constexpr bool ON_CHIP = DIM <= 100; /* A larger matrix is read from global memory at every step. */

/* The dimension that a thread looks after. It may be past the end, and then the thread's values are zero. */
INLINE int own_dimension() { return threadIdx.x / 8 + threadIdx.x % 8 * GROUPS; }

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

/* Two lanes that differ in the bit `step` share out their first 2 `half` sums, and each adds up the half it gets. */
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
#define UNROLLED _Pragma("unroll 10")
#define BARRIER __syncthreads
#include "../ivector.h"

__shared__ __align__(16) double multiplied[8][(COLUMNS + 1) / 2 * 2]; /* Dimension i is at [i % 8][i / 8]. */

/* A triangle, plus `prior` on the diagonal. Thread 8 g + c has the rows g + GROUPS r and the columns c + 8 j. */
struct Matrix {
    const double *triangle;
    double prior, held[ON_CHIP ? ROWS : 1][ON_CHIP ? COLUMNS : 1];

    INLINE double element(int r, int j, int thread) const {
        int row = thread / 8 + GROUPS * r, column = thread % 8 + 8 * j;
        if (GROUPS * (r + 1) > DIM && row >= DIM) return 0;
        if (8 * (j + 1) > DIM && column >= DIM) return 0;
        if (8 * j + 7 <= GROUPS * r) return triangle[row_start(row) + column];
        if (8 * j >= GROUPS * (r + 1) - 1) return triangle[row_start(column) + row];
        return triangle[triangle_index(row, column)];
    }

    /* Each thread gives its dimension of a vector, and gets that of the product. A barrier must follow. */
    template <class Element> INLINE double product(double x, Element element) const {
        if (int own = own_dimension(); own < DIM) multiplied[own % 8][own / 8] = x;
        __syncthreads();
        double sums[8] = {};
#pragma unroll(ON_CHIP ? COLUMNS : 1)
        for (int j = 0; j < COLUMNS; j++) {
            double value = 8 * (j + 1) <= DIM || threadIdx.x % 8 + 8 * j < DIM ? multiplied[threadIdx.x % 8][j] : 0;
#pragma unroll
            for (int r = 0; r < ROWS; r++) sums[r] = fma(element(r, j), value, sums[r]);
        }
        exchange(sums, 4, 4), exchange(sums, 2, 2), exchange(sums, 1, 1);
        return fma(prior, x, sums[0]);
    }

    /* The product during which the elements are taken into registers. */
    INLINE double first_product(double x) {
        /* The shuffle hides that this never changes, or the compiler would keep every index in a register. */
        int thread = __shfl_sync(ALL_LANES, threadIdx.x, threadIdx.x % 32) & 1023;
        return product(x, [&](int r, int j) {
            double value = element(r, j, thread);
            if constexpr (ON_CHIP) held[r][j] = value;
            return value;
        });
    }

    INLINE double times(double x) const {
        return product(x, [&](int r, int j) { return ON_CHIP ? held[r][j] : element(r, j, threadIdx.x); });
    }
};

/* 1 / x to the last bit or so, for a normal x. A division would put a branch in the chain. */
INLINE double reciprocal(double x) {
    double rough;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(x));
    double error = fma(-x, rough, 1.0);
    return fma(fma(error, error, error), rough, rough);
}

/* Takes the steps from `start`. Returns false if they did harm, and then `change` is the first residual instead.
 *
 * Each step takes its four sums at once, and the next residual's square follows from those. That square is used once
 * and never carried on, as the steps would magnify its error. */
INLINE bool conjugate_gradients(Matrix matrix, double linear, double start, double &change) {
    /* A square cannot fall from here to nothing without a refresh, so the usual step needs no test for that. */
    constexpr double CONVERGED = SMALLEST_DOUBLE / (REFRESH * REFRESH);
    __shared__ double first_residuals[THREADS];
    double residual = first_residuals[threadIdx.x] = linear - matrix.first_product(start), direction = residual;
    double first = team_sum(residual * residual), refreshed = first, square = first;
    change = 0;
    if (!(first > CONVERGED)) return true;
#pragma unroll 1
    for (int step = 0; step < STEPS && step < DIM + SPARE_STEPS; step++) {
        double image = matrix.times(direction);
        double sums[4] = {residual * residual, direction * image, residual * image, image * image};
        sum_four(sums);
        double inverse = reciprocal(sums[1]), length = sums[0] * inverse;
        double growth = fma(fma(length, sums[3], -2 * sums[2]), inverse, 1.0);
        change = fma(length, direction, change), residual = fma(-length, image, residual), square = growth * sums[0];
        if (square < REFRESH * refreshed || square > refreshed * (1 / REFRESH)) {
            residual = first_residuals[threadIdx.x] - matrix.times(change);
            square = refreshed = team_sum(residual * residual), growth = square * reciprocal(sums[0]);
            if (!(square > CONVERGED)) return true;
        }
        direction = fma(growth, direction, residual);
    }
    if (square <= first || square <= first + NEGLIGIBLE * team_sum(linear * linear)) return true;
    change = first_residuals[threadIdx.x];
    return false;
}

/* The step that replaces those. The triangle waits in `work` meanwhile. */
__device__ __noinline__ double floored_step(double *triangle, double prior, double residual, double *work) {
    __shared__ double vectors[FLOORED_VECTORS(DIM)];
    double *saved = work + FLOORED_WORK(DIM), *x = (double *)multiplied;
    int own = own_dimension();
    EACH(i, row_start(DIM)) saved[i] = triangle[i];
    __syncthreads();
    if (own < DIM) x[own] = residual, triangle[triangle_index(own, own)] += prior;
    __syncthreads();
    floored_solve(triangle, DIM, x, vectors, work);
    double change = own < DIM ? x[own] : 0;
    UNROLLED EACH(i, row_start(DIM)) triangle[i] = __ldcg(saved + i);
    __syncthreads();
    return change;
}
