#include "fft.h"

enum { CACHED_BYTES = 32 << 10 };

INLINE Complex add(Complex a, Complex b) { return (Complex){a.re + b.re, a.im + b.im}; }
INLINE Complex subtract(Complex a, Complex b) { return (Complex){a.re - b.re, a.im - b.im}; }
INLINE Complex conjugate(Complex a) { return (Complex){a.re, -a.im}; }
INLINE Complex times_minus_i(Complex a) { return (Complex){a.im, -a.re}; }
INLINE Complex scaled(Complex a, float factor) { return (Complex){a.re * factor, a.im * factor}; }
INLINE Complex add_scaled(Complex a, Complex b, float factor) {
    return (Complex){fmadd(b.re, splat(factor), a.re), fmadd(b.im, splat(factor), a.im)};
}
INLINE vfloat norm(Complex a) { return fmadd(a.re, a.re, a.im * a.im); }

/* Keeps the compiler from loading a value again for each use. */
INLINE Complex in_registers(Complex a) {
#if defined(__AVX2__)
    __asm__("" : "+v"(a.re), "+v"(a.im));
#endif
    return a;
}

/* a + b and a - b */
INLINE void cross(Complex a, Complex b, Complex *sum, Complex *difference) {
    *sum = add(a, b), *difference = subtract(a, b);
}

/* The DFT of `radix` points, in place. */
INLINE void butterfly(int radix, Complex *x) {
    Complex sum[2], difference[2];
    if (radix == 2) {
        cross(x[0], x[1], &x[0], &x[1]);
    } else if (radix == 3) {
        cross(x[1], x[2], sum, difference);
        cross(add_scaled(x[0], *sum, -0.5f), times_minus_i(scaled(*difference, 0.866025404f)), &x[1], &x[2]);
        x[0] = add(x[0], *sum);
    } else if (radix == 4) {
        cross(x[0], x[2], &sum[0], &difference[0]);
        cross(x[1], x[3], &sum[1], &difference[1]);
        cross(sum[0], sum[1], &x[0], &x[2]);
        cross(difference[0], times_minus_i(difference[1]), &x[1], &x[3]);
    } else {
        const float cos1 = 0.309016994f, cos2 = -0.809016994f, sin1 = 0.951056516f, sin2 = 0.587785252f;
        cross(x[1], x[4], &sum[0], &difference[0]);
        cross(x[2], x[3], &sum[1], &difference[1]);
        cross(add_scaled(add_scaled(x[0], sum[0], cos1), sum[1], cos2),
              times_minus_i(add_scaled(scaled(difference[0], sin1), difference[1], sin2)), &x[1], &x[4]);
        cross(add_scaled(add_scaled(x[0], sum[0], cos2), sum[1], cos1),
              times_minus_i(add_scaled(scaled(difference[0], sin2), difference[1], -sin1)), &x[2], &x[3]);
        x[0] = add(x[0], add(sum[0], sum[1]));
    }
}

/* The butterflies of points `stride` apart that start at `z` and at the same index of each later group. */
INLINE void butterflies(int radix, Complex *z, const Complex *end, int64_t stride, bool turned,
                        const float *restrict twiddles) {
    for (Complex x[5]; z < end; z += radix * stride) {
        UNROLLED for (int i = 0; i < radix; i++) x[i] = in_registers(z[i * stride]);
        butterfly(radix, x);
        UNROLLED for (int i = 0; i < radix; i++)
            z[i * stride] = i && turned ? times(x[i], twiddles + 2 * (i - 1)) : x[i];
    }
}

INLINE void pass(int radix, Complex *z, int64_t points, int64_t stride, const float *twiddles) {
    butterflies(radix, z, z + points, stride, false, twiddles); /* The first twiddles are all 1. */
    for (int64_t at = 1; at < stride; at++)
        butterflies(radix, z + at, z + points, stride, true, twiddles + 2 * (radix - 1) * at);
}

/* The last pass of 8 points, which has no twiddles but its own, as two transforms of 4. */
static void last_eights(Complex *z, const Complex *end) {
    for (Complex even[4], odd[4]; z < end; z += 8) {
        UNROLLED for (int i = 0; i < 4; i++) cross(in_registers(z[i]), in_registers(z[i + 4]), &even[i], &odd[i]);
        butterfly(4, even);
        UNROLLED for (int i = 0; i < 4; i++) z[2 * i] = even[i];
        odd[1] = scaled(add(odd[1], times_minus_i(odd[1])), 0.707106781f);
        odd[2] = times_minus_i(odd[2]);
        odd[3] = scaled(subtract(times_minus_i(odd[3]), odd[3]), 0.707106781f);
        butterfly(4, odd);
        UNROLLED for (int i = 0; i < 4; i++) z[2 * i + 1] = odd[i];
    }
}

/* Decimation in frequency, in place. A pass leaves independent parts, and those of a signal too large for the
 * first-level cache are finished one by one. */
static void passes(Complex *z, int64_t points, const int32_t *radix, const float *twiddles) {
    for (int64_t stride = points; stride > 1;) {
        stride /= *radix;
        if (*radix == 4) pass(4, z, points, stride, twiddles);
        else if (*radix == 8) last_eights(z, z + points);
        else if (*radix == 2) pass(2, z, points, stride, twiddles);
        else if (*radix == 3) pass(3, z, points, stride, twiddles);
        else pass(5, z, points, stride, twiddles);
        twiddles += 2 * (*radix++ - 1) * stride;
        if (points * sizeof(Complex) > CACHED_BYTES) {
            for (Complex *part = z; part < z + points; part += stride) passes(part, stride, radix, twiddles);
            return;
        }
    }
}

void fft_in_place(const Fft *fft, Complex *z) { passes(z, fft->points, fft->radices, fft->twiddles); }

/* Even and odd samples are the real and imaginary parts of a transform of half the size, and are then told apart. */
static void by_halves(const Fft *fft, vfloat *work, int64_t length, vfloat *restrict power) {
    Complex *z = (Complex *)work;
    int64_t points = fft->points;
    memset(work + length, 0, (2 * points - length) * sizeof(vfloat));
    fft_in_place(fft, z);
    for (int64_t k = 0; 2 * k <= points; k++) {
        Complex even, odd, low, high;
        cross(z[fft->order[k]], conjugate(z[fft->order[points - k]]), &even, &odd);
        cross(even, times(odd, fft->factors + 2 * k), &low, &high);
        power[k] = norm(low), power[points - k] = norm(high);
    }
}

/* Bluestein's way to any size: a convolution with a chirp. The second transform, of the conjugate, is the inverse. */
static void by_chirp(const Fft *fft, vfloat *work, int64_t length, vfloat *power) {
    Complex *product = (Complex *)work, *z = product + fft->points;
    for (int64_t i = 0; i < length; i++) z[i] = (Complex){work[i] * fft->chirp[2 * i], work[i] * fft->chirp[2 * i + 1]};
    memset(z + length, 0, (fft->points - length) * sizeof(Complex));
    fft_in_place(fft, z);
    for (int64_t k = 0; k < fft->points; k++) product[k] = conjugate(times(z[fft->order[k]], fft->factors + 2 * k));
    fft_in_place(fft, product);
    for (int64_t k = 0; k < fft->bins; k++) power[k] = norm(product[fft->order[k]]);
}

void power_spectrum(const Fft *fft, vfloat *work, int64_t length, vfloat *power) {
    (fft->chirp ? by_chirp : by_halves)(fft, work, length, power);
}
