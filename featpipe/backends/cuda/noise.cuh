/* The Gaussian noise of reference/noise.py, for one frame. */
#include "common.cuh"

struct Noise {
    uint32_t low, high;

    INLINE Noise(int64_t seed, int64_t frame) {
        uint64_t key = (uint64_t)seed + (uint64_t)frame * 0x9E3779B97F4A7C15ull;
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9ull;
        key = (key ^ key >> 27) * 0x94D049BB133111EBull;
        key ^= key >> 31;
        low = key, high = key >> 32;
    }

    /* Adds to samples 2 * pair and 2 * pair + 1. */
    INLINE float2 added_to(float2 samples, uint32_t pair, float deviation) const {
        uint32_t bits = low + pair * 0x9E3779B9u;
        bits = (bits ^ bits >> 16) * 0x7FEB352Du;
        bits = (bits ^ bits >> 15 ^ high) * 0x846CA68Bu;
        bits ^= bits >> 16;
        float square = -2 * __logf(fmaf(bits >> 16, 1 / 65536.f, 0.5f / 65536));
        float radius = deviation * square * rsqrtf(square);
        float angle = fmaf(bits & 0xFFFF, 3.14159265f / 32768, 3.14159265f * (0.5f / 32768 - 1));
        return {fmaf(radius, __cosf(angle), samples.x), fmaf(radius, __sinf(angle), samples.y)};
    }
};
