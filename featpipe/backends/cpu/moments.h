/* What the CMVN kernels share. Lanes run across columns, and sums are in double precision. The square of a float is
 * exact there, so sums of squares have the same bits with and without an FMA. */
#pragma once

#include "simd.h"

/* The sums, and the sums of squares, of LANES columns. */
typedef struct { vdouble sum[2], squares[2]; } Moments;

enum { VECTORS_IN_MOMENTS = sizeof(Moments) / sizeof(vfloat) };

/* From and to two rows of `dim` doubles that start `stride` apart. */
INLINE void load_moments(Moments *moments, const double *rows, int64_t dim, int64_t stride) {
    for (int64_t at = 0; at < dim; at += LANES, moments++) {
        if (dim - at >= LANES) {
            memcpy(moments->sum, rows + at, sizeof moments->sum);
            memcpy(moments->squares, rows + stride + at, sizeof moments->sum);
        } else {
            *moments = (Moments){0};
            memcpy(moments->sum, rows + at, (dim - at) * sizeof(double));
            memcpy(moments->squares, rows + stride + at, (dim - at) * sizeof(double));
        }
    }
}

INLINE void store_moments(double *rows, const Moments *moments, int64_t dim, int64_t stride) {
    for (int64_t at = 0; at < dim; at += LANES, moments++) {
        if (dim - at >= LANES) {
            memcpy(rows + at, moments->sum, sizeof moments->sum);
            memcpy(rows + stride + at, moments->squares, sizeof moments->sum);
        } else {
            memcpy(rows + at, moments->sum, (dim - at) * sizeof(double));
            memcpy(rows + stride + at, moments->squares, (dim - at) * sizeof(double));
        }
    }
}

INLINE Moments moments_of(vfloat x) {
    vdouble low = widen(x, 0), high = widen(x, 1);
    return (Moments){{low, high}, {low * low, high * high}};
}

#define EACH_MOMENT(operation) \
    (Moments){{operation(sum[0]), operation(sum[1])}, {operation(squares[0]), operation(squares[1])}}

INLINE Moments plus(Moments a, Moments b) {
#define SUM(part) a.part + b.part
    return EACH_MOMENT(SUM);
}

INLINE Moments minus(Moments a, Moments b) {
#define DIFFERENCE(part) a.part - b.part
    return EACH_MOMENT(DIFFERENCE);
}

/* a + b * factor */
INLINE Moments plus_scaled(Moments a, Moments b, double factor) {
#define SCALED_SUM(part) fmadd_double(b.part, splat_double(factor), a.part)
    return EACH_MOMENT(SCALED_SUM);
}

/* Adds `dim` floats to their columns' moments. */
INLINE void add_row(Moments *restrict moments, const float *row, int64_t dim) {
    for (int64_t at = 0; at < dim; at += LANES, moments++) {
        prefetch_ahead(row + at);
        *moments = plus(*moments, moments_of(load_first(row + at, dim - at)));
    }
}

/* Finite floats cannot overflow these sums, so this tells whether every row in them was finite. */
INLINE bool all_finite(const Moments *moments, int64_t vectors) {
    vdouble zero = {0};
    for (int64_t i = 0; i < vectors; i++) zero += (moments[i].sum[0] + moments[i].sum[1]) * 0;
    return !any_lane((vint)(zero != 0));
}

/* (x - mean) / deviation. Both start from `count` times x, so that a constant column gives exactly zero. */
INLINE vfloat normalised(Moments x, Moments window, double count, bool norm_vars, float variance_floor) {
    vdouble n = splat_double(count), share = splat_double(1 / count), centred[2], variance[2];
    UNROLLED for (int half = 0; half < 2; half++) {
        vdouble sum = window.sum[half];
        centred[half] = fmadd_double(x.sum[half], n, -sum) * share;
        variance[half] = fmadd_double(window.squares[half], n, -(sum * sum)) * (share * share);
    }
    vfloat y = narrow(centred[0], centred[1]);
    if (!norm_vars) return y;
    vfloat narrowed = narrow(variance[0], variance[1]);
    y /= vsqrt(vmax(narrowed, splat(variance_floor)));
    vint overflow = narrowed == __builtin_inff();
    if (__builtin_expect(any_lane(overflow), 0)) { /* Again, in units of 2^65 */
        vfloat deviation = vsqrt(narrow(variance[0] * 0x1p-130, variance[1] * 0x1p-130));
        y = choose(overflow, narrow(centred[0] * 0x1p-65, centred[1] * 0x1p-65) / deviation, y);
    }
    return y;
}
