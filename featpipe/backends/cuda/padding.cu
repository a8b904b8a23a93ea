/* Copy between packed rows and a padded batch. A block takes a tile of one item's `room` values in the batch. */
#include "common.cuh"

#ifndef WORD
#define WORD uint32_t /* As wide as a value */
#define TO_BATCH 1
#endif

extern "C" __global__ void copy_items(const int64_t *offsets, int width, int64_t room, int tiles, int64_t padding,
                                      const void *source, void *target) {
    const int64_t item = blockIdx.x / tiles, start = offsets[item] * width, size = offsets[item + 1] * width - start;
    const int64_t first = (int64_t)(blockIdx.x % tiles) * blockDim.x * ELEMENTS_PER_THREAD + threadIdx.x;
    const WORD *from = (const WORD *)source + (TO_BATCH ? start : item * room);
    WORD *to = (WORD *)target + (TO_BATCH ? item * room : start), values[ELEMENTS_PER_THREAD];
#pragma unroll
    for (int64_t i = 0, at = first; i < ELEMENTS_PER_THREAD; i++, at += blockDim.x)
        values[i] = at < size ? from[at] : (WORD)padding;
#pragma unroll
    for (int64_t i = 0, at = first; i < ELEMENTS_PER_THREAD; i++, at += blockDim.x)
        if (at < (TO_BATCH ? room : size)) to[at] = values[i];
}
