/* Running counts within a block. */
#include "common.cuh"

/* How many threads of the block before this one pass `marked`, plus `total`, which then grows by all that do. Every
 * thread of the block must call it. */
INLINE int64_t marked_before(bool marked, int64_t &total) {
    __shared__ int in_warp[32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const unsigned marks = __ballot_sync(ALL_LANES, marked);
    if (lane == 0) in_warp[warp] = __popc(marks);
    __syncthreads();
    int64_t before = total + __popc(marks & ((1u << lane) - 1));
    for (int i = 0; i < warp; i++) before += in_warp[i];
    total += __syncthreads_count(marked);
    return before;
}
