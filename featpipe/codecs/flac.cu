/* A thread decodes a frame, as a Rice code can only be read after the one before it. A launch therefore takes as long
 * as one frame does, until there are enough frames to fill the card. */
#include "../backends/cuda/common.cuh"

#define UNROLLED _Pragma("unroll")
#ifndef PREFETCH_WORDS
#define PREFETCH_WORDS 32
#endif

INLINE uint32_t big_endian(uint32_t word) { return __byte_perm(word, 0, 0x0123); }
INLINE int leading_zeros(uint32_t word) { return __clz(word); }

/* Each thread reads its own part of memory, and a whole warp waits whenever one of them misses the cache. */
INLINE void prefetch(const uint32_t *word) {
    if (PREFETCH_WORDS) asm volatile("prefetch.global.L1 [%0];" ::"l"(word + PREFETCH_WORDS));
}

#include "../io/audio/flac_frame.h"

extern "C" __global__ void decode_flac(const uint8_t *__restrict__ bytes, const Frame *frames, int count,
                                       SAMPLE *__restrict__ out, bool *failed) {
    if (thread_index() >= count) return;
    Frame frame = frames[thread_index()];
    if (frame.coding == DECODED) {
        for (int i = 0; i < frame.size; i++) out[frame.out + i] = ((const SAMPLE *)(bytes + frame.start))[i];
    } else if (!decode_frame(bytes, frame, out, sizeof(SAMPLE) == 4)) {
        failed[frame.place] = true;
    }
}
