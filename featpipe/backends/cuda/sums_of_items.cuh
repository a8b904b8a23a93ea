/* Float64 sums over an item, with the same bits in whatever order the warps add to them.
 *
 * A sum is kept in 32 parts, and a float32 term goes to the part for the top five bits of its exponent. The terms of
 * one part then fit in 32 bits, so two million of them add up in float64 with no rounding at all. */
#include "common.cuh"

typedef double Sums[3][32]; /* SUMS_SHAPE of reference/energy.py */

/* The whole warp calls these two. */
INLINE void add_to(double *parts, float share) {
    const float term = warp_sum(share);
    if (threadIdx.x % 32 == 0 && term) atomicAdd(parts + (__float_as_uint(term) >> 26 & 31), (double)term);
}

INLINE double total_of(const double *parts) { return warp_sum(parts[threadIdx.x % 32]); }

template <int COUNT> INLINE float energy_of(const float (&x)[COUNT]) {
    float energy = 0;
#pragma unroll
    for (int j = 0; j < COUNT; j++) energy = fmaf(x[j], x[j], energy);
    return energy;
}
