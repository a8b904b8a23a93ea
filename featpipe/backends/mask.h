/* An item's parameters of reference/mask.py, for C and CUDA alike: a Warp, and then a Band for each mask. */
typedef struct { double length, unused, source, target; } Warp;
typedef struct { double first, end; } Band;

enum { SUMMED_ROWS = 32 }; /* So many are summed in float32, and those sums in float64. */

/* The position in the input of output row `t`. The products are exact, so the last row stays the last. */
INLINE double warped(Warp warp, double t) {
    if (warp.source == warp.target) return t;
    if (t < warp.target) return t * warp.source / warp.target;
    return warp.source + (t - warp.target) * (warp.length - 1 - warp.source) / (warp.length - 1 - warp.target);
}
