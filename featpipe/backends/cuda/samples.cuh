/* What the kernels from audio to audio share. A warp takes a run of one item's output, and a thread holds every 32nd
 * sample of it, so that all its loads are under way together. The input is never older than the chunk. */
#include "sums_of_items.cuh"

#ifndef BANK
#define BANK float /* The type of a bank's samples: int16_t or float */
#endif

constexpr int HELD = 16, RUN = 32 * HELD; /* samples.py has the same RUN. */

struct Run : WarpTile<RUN> {
    using WarpTile::WarpTile;

    /* Sample n of the run is `from[offset + n]` if n is from `low` to before `high`, and otherwise zero. */
    template <class Value>
    INLINE void read(const Value *from, int64_t offset, int64_t low, int64_t high, float (&x)[HELD]) const {
        const int lowest = max64(0, min64(low, RUN)), end = max64(0, min64(high, count));
#pragma unroll
        for (int j = 0, n = threadIdx.x % 32; j < HELD; j++, n += 32)
            x[j] = n >= lowest && n < end ? __ldg(from + offset + n) : 0;
    }

    /* The input from `position` of the utterance on, without the batch's gain. */
    INLINE void read_input(const SAMPLE *data, int64_t position, float (&x)[HELD]) const {
        const int64_t at = position - item.seen;
        read(data, item.start + at, -at, item.size - at, x);
    }

    template <class Value> INLINE void write(Value *out, const float (&y)[HELD]) const {
        out += item.out_start + (first - item.done);
#pragma unroll
        for (int j = 0, n = threadIdx.x % 32; j < HELD; j++, n += 32)
            if (n < count) out[n] = (Value)y[j];
    }
};
