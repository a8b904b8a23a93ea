/* A Huffman code can only be read after the one before it, so a thread of the first kernel unpacks a whole frame. A
 * warp of the second then synthesizes a run of granules, and starts with those that lead up to them. mp3.c stages such
 * granules before each utterance too, so a run may go from one utterance into the next. */
#include "../../backends/cuda/common.cuh"
#include "frame.h"

#define RUN 16 /* Granules. loader.py has the same number. */
#define UNROLLED _Pragma("unroll")
#define THREAD threadIdx.x
#define SYNC() __syncwarp()

typedef float vfloat;
constexpr int THREADS = 32, LANES = THREADS;
constexpr float TOO_LOUD_PEAK = 16 * 32768, ENDLESS = 1e30f; /* The first is as in recording.h. */

INLINE float load(const float *from) { return *from; }
INLINE void store(float *to, float value) { *to = value; }
INLINE float splat(float value) { return value; }
INLINE float splat_at(const float *table, int k) { /* Four neighbours share one load. */
    const float4 four = __ldg((const float4 *)table + k / 4);
    return k % 4 == 0 ? four.x : k % 4 == 1 ? four.y : k % 4 == 2 ? four.z : four.w;
}
INLINE float fmadd(float a, float b, float c) { return fmaf(a, b, c); }

INLINE uint64_t bits_at(const uint8_t *bytes, uint32_t position) {
    const uint32_t offset = (uint64_t)bytes % 4, bit = 8 * offset + position;
    const uint32_t *words = (const uint32_t *)(bytes - offset) + bit / 32;
    auto word = [&](int i) { return __byte_perm(__ldg(words + i), 0, 0x0123); };
    return (uint64_t)__funnelshift_l(word(1), word(0), bit) << 32 | __funnelshift_l(word(2), word(1), bit);
}

#include "mp3_frame.h"
#include "mp3_synthesis.h"

static_assert(sizeof(Spectrum) == 2940, "loader.py has the same number");

/* The frames are listed from the last to the first, and each has `granules`. */
extern "C" __global__ void __launch_bounds__(THREADS)
    unpack_mp3(const Mp3Tables *__restrict__ tables, const Frame *frames, int count, int granules,
               const uint8_t *__restrict__ bytes, Spectrum *__restrict__ spectra) {
    if (thread_index() >= count) return;
    const Frame frame = frames[count - 1 - thread_index()];
    unpack_frame(tables, frame.bytes ? bytes + frame.start : nullptr, granules, spectra + thread_index() * granules);
}

/* Raises a level that is not negative, whose bits therefore compare as an integer's do. */
INLINE void raise_level(float *level, float value) {
    value = warp_max(value);
    if (!THREAD && value) atomicMax((int *)level, __float_as_int(value));
}

/* The second channel is mixed or compared with the first, which is in `out` by then. `levels` gets each utterance's
 * `peak` and `spread`, as in recording.h's Cut. A sample that only damage could give counts as an endless spread. */
extern "C" __global__ void __launch_bounds__(THREADS)
    synthesize_mp3(const Mp3Tables *__restrict__ tables, const Frame *frames, int count, int granules,
                   const Spectrum *__restrict__ spectra, float *__restrict__ out, float *levels) {
    __shared__ Synthesis state;
    const int first = LEAD_GRANULES + RUN * blockIdx.x, end = min(first + RUN, count * granules);
    for (int channel = 0; channel < 2; channel++) {
        for (int granule = first - LEAD_GRANULES; granule < end; granule++) {
            const Frame frame = frames[count - 1 - granule / granules];
            if (channel >= frame.channels) continue;
            synthesize(tables, spectra + granule, channel, &state);
            if (granule < first) continue;
            const int start = granule % granules * LINES;
            float peak = 0, spread = 0;
            FOR_EACH(i, LINES) {
                if (start + i < frame.from || start + i >= frame.to) continue;
                float sample = state.samples[i], &result = out[frame.out + start + i];
                if (fabsf(sample) > TOO_LOUD_PEAK) spread = ENDLESS;
                if (channel == (frame.wanted == 1)) result = sample;
                if (channel && frame.wanted == MEAN) result = (result + sample) / 2;
                if (channel && frame.wanted == COMPARED)
                    peak = fmaxf(peak, fabsf(result)), spread = fmaxf(spread, fabsf(sample - result));
            }
            raise_level(levels + 2 * frame.place, peak), raise_level(levels + 2 * frame.place + 1, spread);
        }
    }
}
