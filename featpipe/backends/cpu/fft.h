/* FFTs, and power spectra of real frames. There is one in each lane, so that no value ever changes lanes.
 * fft.py makes the tables. */
#pragma once

#include "simd.h"

#define FFT                                                                                                  \
    int64_t bins; int64_t points; const int32_t *radices; const float *twiddles; const int32_t *order;      \
    const float *factors; const float *chirp;

typedef struct { FFT } Fft;
typedef struct { vfloat re, im; } Complex;

#define FFT_OF(a) ((Fft){a->bins, a->points, a->radices, a->twiddles, a->order, a->factors, a->chirp})

INLINE Complex times(Complex a, const float factor[2]) {
    vfloat re = splat(factor[0]), im = splat(factor[1]);
    return (Complex){fmadd(a.re, re, -(a.im * im)), fmadd(a.re, im, a.im * re)};
}

/* The complex transform of `points` values. Frequency `k` ends up at `order[k]`. */
void fft_in_place(const Fft *fft, Complex *z);

/* The vectors of `work`. */
INLINE int64_t fft_room(const Fft *fft) { return (fft->chirp ? 4 : 2) * fft->points; }

/* `work` starts with `length` samples, and is overwritten. `power` gets four times the power of each bin. */
void power_spectrum(const Fft *fft, vfloat *work, int64_t length, vfloat *power);
