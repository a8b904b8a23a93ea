/* Vectors as wide as the build's instruction set, on the compiler's vector extensions: + - * and comparisons work on
 * them as on scalars. Only what the compiler cannot spell portably stands here. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#define HALF_LANES (LANES / 2)

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint32_t vuint __attribute__((vector_size(4 * LANES)));
typedef double vdouble __attribute__((vector_size(4 * LANES)));   /* HALF_LANES values */
typedef float vnarrow __attribute__((vector_size(2 * LANES)));    /* The floats of one vdouble */

INLINE vfloat splat(float x) { return x - (vfloat){0}; }
INLINE vdouble splat_double(double x) { return x - (vdouble){0}; }
INLINE vfloat load(const float *p) { vfloat v; memcpy(&v, p, sizeof v); return v; }
INLINE void store(float *p, vfloat v) { memcpy(p, &v, sizeof v); }
INLINE vdouble load_double(const double *p) { vdouble v; memcpy(&v, p, sizeof v); return v; }
INLINE void store_double(double *p, vdouble v) { memcpy(p, &v, sizeof v); }

/* For a loop that does little but stream through a batch. The hardware's own prefetching stops at each page. */
INLINE void prefetch_ahead(const void *p) { __builtin_prefetch((const char *)p + 4096, 0, 2); }

/* The vectors that hold `count` floats. */
INLINE int64_t vectors_for(int64_t count) { return (count + LANES - 1) / LANES; }

/* Aligned room for `count` vectors, or NULL. Give it back with `free`. */
INLINE void *allocate_vectors(int64_t count) { return aligned_alloc(64, (count * sizeof(vfloat) / 64 + 1) * 64); }

/* Tails go through the same vector code as the rest, so that they get the same bits. These touch `count` floats, or
 * LANES if that is less; the other lanes load as zero. */
#if defined(__AVX512F__)
INLINE vfloat load_tail(const float *p, int count) { return _mm512_maskz_loadu_ps((1u << count) - 1, p); }
INLINE void store_tail(float *p, vfloat v, int count) { _mm512_mask_storeu_ps(p, (1u << count) - 1, v); }
#elif defined(__AVX2__)
INLINE __m256i first_lanes(int count) { return (__m256i)((vint){0, 1, 2, 3, 4, 5, 6, 7} < count); }
INLINE vfloat load_tail(const float *p, int count) { return _mm256_maskload_ps(p, first_lanes(count)); }
INLINE void store_tail(float *p, vfloat v, int count) { _mm256_maskstore_ps(p, first_lanes(count), v); }
#else
INLINE vfloat load_tail(const float *p, int count) {
    return (vfloat){count > 0 ? p[0] : 0, count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
}
INLINE void store_tail(float *p, vfloat v, int count) {
    UNROLLED for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count) p[lane] = v[lane];
}
#endif
INLINE vfloat load_first(const float *p, int64_t count) {
    return __builtin_expect(count >= LANES, 1) ? load(p) : load_tail(p, count);
}
INLINE void store_first(float *p, vfloat v, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) store(p, v);
    else store_tail(p, v, count);
}

/* `mask` is the result of a comparison. */
INLINE vfloat choose(vint mask, vfloat yes, vfloat no) { return (vfloat)((mask & (vint)yes) | (~mask & (vint)no)); }

/* fmadd(a, b, c) is a * b + c, fused where the processor can. vmax and vmin return `b` if either is NaN. */
#if defined(__AVX512F__)
INLINE vfloat fmadd(vfloat a, vfloat b, vfloat c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vdouble fmadd_double(vdouble a, vdouble b, vdouble c) { return _mm512_fmadd_pd(a, b, c); }
INLINE vfloat vmax(vfloat a, vfloat b) { return _mm512_max_ps(a, b); }
INLINE vfloat vmin(vfloat a, vfloat b) { return _mm512_min_ps(a, b); }
INLINE vfloat vsqrt(vfloat a) { return _mm512_sqrt_ps(a); }
#elif defined(__AVX2__)
INLINE vfloat fmadd(vfloat a, vfloat b, vfloat c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vdouble fmadd_double(vdouble a, vdouble b, vdouble c) { return _mm256_fmadd_pd(a, b, c); }
INLINE vfloat vmax(vfloat a, vfloat b) { return _mm256_max_ps(a, b); }
INLINE vfloat vmin(vfloat a, vfloat b) { return _mm256_min_ps(a, b); }
INLINE vfloat vsqrt(vfloat a) { return _mm256_sqrt_ps(a); }
#else
#if defined(__aarch64__)
INLINE vfloat fmadd(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }
INLINE vdouble fmadd_double(vdouble a, vdouble b, vdouble c) { return vfmaq_f64(c, a, b); }
#else
INLINE vfloat fmadd(vfloat a, vfloat b, vfloat c) { return a * b + c; }
INLINE vdouble fmadd_double(vdouble a, vdouble b, vdouble c) { return a * b + c; }
#endif
INLINE vfloat vmax(vfloat a, vfloat b) { return choose(a > b, a, b); }
INLINE vfloat vmin(vfloat a, vfloat b) { return choose(a < b, a, b); }
INLINE vfloat vsqrt(vfloat a) {
    for (int lane = 0; lane < LANES; lane++) a[lane] = __builtin_sqrtf(a[lane]);
    return a;
}
#endif

/* widen: the first (0) or second (1) half of the lanes as doubles; narrow joins two such halves. any_lane: whether a
 * comparison held somewhere. sum_lanes adds in a fixed order. */
#if defined(__AVX512F__)
INLINE vdouble widen(vfloat v, int half) {
    return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(v, 1) : _mm512_castps512_ps256(v));
}
INLINE vfloat narrow(vdouble low, vdouble high) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
}
INLINE bool any_lane(vint mask) { return _mm512_movepi32_mask((__m512i)mask); }
INLINE float sum_lanes(vfloat v) { return _mm512_reduce_add_ps(v); }
#elif defined(__AVX2__)
INLINE vdouble widen(vfloat v, int half) {
    return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(v, 1) : _mm256_castps256_ps128(v));
}
INLINE vfloat narrow(vdouble low, vdouble high) { return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low)); }
INLINE bool any_lane(vint mask) { return _mm256_movemask_ps((vfloat)mask); }
INLINE float sum_lanes(vfloat v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1), two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}
#else
INLINE vdouble widen(vfloat v, int half) { return (vdouble){v[2 * half], v[2 * half + 1]}; }
INLINE vfloat narrow(vdouble low, vdouble high) { return (vfloat){low[0], low[1], high[0], high[1]}; }
INLINE bool any_lane(vint mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }
INLINE float sum_lanes(vfloat v) { return (v[0] + v[2]) + (v[1] + v[3]); }
#endif

/* The highest power's coefficient comes first. */
INLINE vfloat polynomial(vfloat x, const float *coefficients, int count) {
    vfloat y = splat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) y = fmadd(y, x, splat(coefficients[i]));
    return y;
}

/* The natural logarithm of positive, normal numbers, to about one unit in the last place. */
INLINE vfloat vlog(vfloat x) {
    /* x = 2^exponent (1 + f), with 1 + f between the roots of 1/2 and 2; log(1 + f) = f + f^2 p(f), p a minimax fit. */
    vint exponent = (vint)((vuint)x - 0x3F3504F3) >> 23;
    vfloat f = (vfloat)((vuint)x - ((vuint)exponent << 23)) - 1;
    static const float P[] = {0.0873491205f, -0.143076423f, 0.149180026f, -0.165704948f,
                              0.199620684f, -0.250017557f, 0.333339503f, -0.499999916f};
    vfloat p = polynomial(f, P, 8);
    return fmadd(__builtin_convertvector(exponent, vfloat), splat(0.693147181f), fmadd(f * f, p, f));
}
