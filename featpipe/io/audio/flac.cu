/* A thread decodes a frame, as a Rice code can only be read after the one before it. A launch therefore takes as long
 * as one frame does, until there are enough frames to fill the card.
 *
 * A block is one warp. Its threads go through their frames in step, a stretch at a time: each reads its residual into
 * a row of shared memory and predicts along it, and then they write out each row together. Writing its own samples
 * one by one, each thread would touch another sector of memory, which takes several times as long as the decoding. */
#include "../../backends/cuda/common.cuh"

#define DEVICE INLINE
#define UNROLLED _Pragma("unroll")

INLINE uint32_t big_endian(uint32_t word) { return __byte_perm(word, 0, 0x0123); }
INLINE int leading_zeros(uint32_t word) { return __clz(word); }

#include "flac_frame.h"

constexpr int WARP = 32, STRETCH = WARP, GROUP = 8;
constexpr bool IS_FLOAT = sizeof(SAMPLE) == 4;

/* See `predict` in flac_lanes.c for why 32 bits are enough for 16-bit audio. */
template <class Sample> struct Sums { typedef int64_t Signed; typedef uint64_t Unsigned; };
template <> struct Sums<int16_t> { typedef int32_t Signed; typedef uint32_t Unsigned; };
typedef Sums<SAMPLE>::Unsigned Sum;

/* Branches are slow for a lone warp. So a group of codes is read as if each were short, and again if one is not. */
INLINE void read_codes(Bits *bits, int rice, int32_t *out, int count) {
    for (int done = 0; done < count;) {
        for (; done + GROUP <= count; done += GROUP) {
            Bits ahead = *bits;
            int longest = 0;
            UNROLLED for (int i = 0; i < GROUP; i++) {
                uint32_t window = peek_bits(&ahead);
                int length = rice_length(window, rice);
                skip_bits(&ahead, length);
                out[done + i] = unfolded(rice_value(window, rice, length)), longest = max(longest, length);
            }
            if (longest > 32) break;
            *bits = ahead;
        }
        for (int end = min(done + GROUP, count); done < end; done++) out[done] = unfolded(read_rice(bits, rice));
    }
}

/* A whole warp waits whenever one of its threads misses the cache. */
INLINE void prefetch(const Bits &bits) {
    UNROLLED for (int sector = 2; sector < 5; sector++) {
        const uint32_t *word = bits.words + min(bits.position / 32 + 8 * sector, bits.end / 32);
        asm volatile("prefetch.global.L1 [%0];" ::"l"(word));
    }
}

INLINE unsigned low_bits(int count) { return (1ull << max(0, min(count, 32))) - 1; }

/* All threads of the warp call this. A `size` of 0 is for one that only helps to write. */
INLINE void decode_subframes(Bits &bits, Subframe &subframe, const Predictor &predictor, const Frame &frame,
                             int size, Mix mix, SAMPLE *out) {
    __shared__ int32_t rows[WARP][STRETCH + 1];
    __shared__ Mix mixes[WARP];
    const int lane = threadIdx.x;
    int32_t coefficients[SUBSET_ORDER], samples[SUBSET_ORDER + STRETCH] = {}, *row = rows[lane];
    UNROLLED for (int j = 0; j < SUBSET_ORDER; j++) coefficients[j] = size ? predictor.coefficients[j] : 0;
    Sum seen = 0, half = size ? (Sum)1 << (subframe.depth - 1) : 0; /* As in decode_subframe */
    mixes[lane] = mix;
    /* Mono 16-bit audio needs no mixing, but only a shift, which each thread can do by itself. */
    const bool only_shifts = !IS_FLOAT && __all_sync(ALL_LANES, !size || (mix.is_first && mix.is_last));
    const int shift = only_shifts && size ? mix.wasted + 16 - mix.depth : 0;
    for (int first = 0; __any_sync(ALL_LANES, first < size); first += STRETCH) {
        prefetch(bits);
        read_stretch(&bits, &subframe, &predictor, first, min(STRETCH, size - first), row);
        __syncwarp();
        UNROLLED for (int i = 0; i < STRETCH; i++) {
            Sum sum = 0;
            UNROLLED for (int j = SUBSET_ORDER - 1; j >= 0; j--)
                sum += (Sum)coefficients[j] * samples[SUBSET_ORDER + i - 1 - j];
            bool is_warm_up = i < SUBSET_ORDER && first + i < subframe.order;
            Sum sample = (Sum)row[i] + (is_warm_up ? 0 : (Sums<SAMPLE>::Signed)sum >> subframe.shift);
            samples[SUBSET_ORDER + i] = sample, row[i] = sample << shift;
            if (i < size - first) seen |= sample + half;
        }
        UNROLLED for (int j = 0; j < SUBSET_ORDER; j++) samples[j] = samples[STRETCH + j];
        __syncwarp();
        const unsigned wanted = low_bits(min(frame.to, size) - first) & ~low_bits(frame.from - first);
        auto write_row = [&](int other, auto write) {
            const int32_t sample = rows[other][lane];
            const int64_t at = __shfl_sync(ALL_LANES, frame.out, other) + (first + lane);
            if (__shfl_sync(ALL_LANES, wanted, other) >> lane & 1) write(at, sample);
        };
        if (only_shifts) {
            UNROLLED for (int other = 0; other < WARP; other++)
                write_row(other, [&](int64_t at, int32_t sample) { out[at] = sample; });
        } else {
            for (int other = 0; other < WARP; other++)
                write_row(other, [&](int64_t at, int32_t value) { mix_into(out, at, IS_FLOAT, mixes[other], value); });
        }
        __syncwarp();
    }
    bits.failed |= size && seen >> subframe.depth;
}

extern "C" __global__ void __launch_bounds__(WARP)
    decode_flac(const uint8_t *__restrict__ bytes, const Frame *frames, int count, SAMPLE *__restrict__ out,
                bool *failed) {
    const Frame frame = frames[min64(thread_index(), count - 1)];
    const bool is_coded = thread_index() < count && frame.coding != DECODED;
    Bits bits = bits_of(bytes, &frame);
    bits.failed = !is_coded || frame.depth > 24; /* Here, that only means that the frame is decoded alone. */
    for (int channel = 0; __any_sync(ALL_LANES, !bits.failed && channel < frame.channels); channel++) {
        Subframe subframe = {};
        Predictor predictor;
        bool takes_part = !bits.failed && channel < frame.channels;
        if (takes_part) {
            takes_part = start_subframe(&bits, &frame, channel, &subframe, &predictor);
            takes_part &= subframe.order <= SUBSET_ORDER;
            if (!takes_part) bits.failed = true, subframe.shift = 0;
        }
        Mix mix = mix_of(&frame, channel, subframe.wasted);
        decode_subframes(bits, subframe, predictor, frame, takes_part ? frame.size : 0, mix, out);
    }
    if (is_coded) {
        if (!is_finished(&bits) && !decode_frame(bytes, frame, out, IS_FLOAT)) failed[frame.place] = true;
    } else if (thread_index() < count) {
        for (int i = 0; i < frame.size; i++) out[frame.out + i] = ((const SAMPLE *)(bytes + frame.start))[i];
    }
}
