#include "common.cuh"

constexpr int VALUES_PER_THREAD = 16; /* As in guard.py */

/* A block reads a contiguous run of the packed values. Only a value that is out of bounds has its item looked up. */
extern "C" __global__ void guard(const Item *items, int count, int64_t values, int width, const float *data, float gain,
                                 float finite, float loud, int *flags) {
    const int64_t first = (int64_t)blockIdx.x * blockDim.x * VALUES_PER_THREAD + threadIdx.x;
    const float bound = fminf(finite, loud);
    bool fine = first + (VALUES_PER_THREAD - 1) * blockDim.x < values;
    if (fine) {
#pragma unroll
        for (int i = 0; i < VALUES_PER_THREAD; i++) fine &= fabsf(__ldg(data + first + i * blockDim.x)) * gain <= bound;
    }
    if (fine) return;
    for (int64_t i = 0, at = first; i < VALUES_PER_THREAD && at < values; i++, at += blockDim.x) {
        const float size = fabsf(data[at]) * gain;
        const int found = (size <= finite ? 0 : NOT_FINITE) | (size > loud ? TOO_LOUD : 0);
        if (!found) continue;
        const int index = item_of_row<&Item::start>(items, count, at / width);
        const bool in_gap = at / width >= items[index].start + items[index].size;
        if (!in_gap && found & ~flags[index]) atomicOr(flags + index, found);
    }
}
