/* From samples to features in one kernel, with the frame in registers. LANES threads share a frame, and take its
 * 2 * LANES * POINTS samples as complex points. Each thread transforms POINTS of them, which gives POINTS rows of LANES
 * in shared memory, and then transforms ROWS of those rows. A warp has as many frames as fit in it. spectral.py chooses
 * the shape: LANES x POINTS is 16 x 16 for an FFT of 512 points, 10 x 20 for 400, and 32 x 32 for 2,048. */
#ifndef FRAME_LANES
#define FRAME_LANES 16
#define POINTS 16
#endif
#ifndef FRAME_LENGTH
#define FRAME_LENGTH 400
#endif
#ifndef WARPS
#define WARPS 4           /* In a block */
#define RESIDENT_BLOCKS 4 /* On a multiprocessor. This bounds a thread's registers. */
#endif
#include "frames.cuh"

constexpr int NYQUIST = LANES * POINTS, ROWS = (POINTS + LANES - 1) / LANES;
constexpr int HOLDERS = POINTS / ROWS, BINS = ROWS * LANES; /* The lanes that get rows, and the bins that each holds */
static_assert(HOLDERS * ROWS == POINTS, "the rows must come out even");
constexpr int WARP_FRAMES = 32 / LANES, BLOCK_FRAMES = WARPS * WARP_FRAMES;
constexpr int PAIRS = (FRAME_LENGTH + 2 * LANES - 1) / (2 * LANES); /* Of samples, in each thread */
/* A warp's shared memory holds in turn its frames' samples, the transpose, and its frames' spectra and filters. */
constexpr int PITCH = 33;                                       /* Of the transpose; odd, against bank conflicts */
constexpr int FRAME_ROOM = (2 * NYQUIST + 31) / 32 * 32 + LANES; /* Puts a warp's frames on different banks */
constexpr int SQUARE = POINTS * PITCH, SPECTRA = WARP_FRAMES * FRAME_ROOM / 2;
constexpr int WARP_ROOM = SQUARE > SPECTRA ? SQUARE : SPECTRA; /* In float2 */
constexpr int FILTERED = NYQUIST + 1 + BANK_UNROLL;

/* A lane holds samples 2 * (lane + LANES * j) and the next in z[j]. Those past the frame's end are kept at zero. */
INLINE float2 within_frame(float2 pair, int lane, int j) {
    int n = 2 * (lane + LANES * j);
    if (2 * LANES * (j + 1) <= FRAME_LENGTH) return pair;
    return {n < FRAME_LENGTH ? pair.x : 0, n + 1 < FRAME_LENGTH ? pair.y : 0};
}

/* With EMPHASISE this reads the sample before the frame too, and does the arithmetic of `sample_at`. */
template <bool EMPHASISE, class Value>
INLINE void load_pairs(const Value *samples, float scale, float emphasis, int lane, float2 (&z)[POINTS]) {
#pragma unroll
    for (int j = 0; j < PAIRS; j++) {
        int n = 2 * (lane + LANES * j);
        bool whole = 2 * LANES * (j + 1) <= FRAME_LENGTH;
        z[j].x = whole || n < FRAME_LENGTH ? (float)samples[n] * scale : 0;
        z[j].y = whole || n + 1 < FRAME_LENGTH ? (float)samples[n + 1] * scale : 0;
        if (EMPHASISE) {
            float before = whole || n < FRAME_LENGTH ? (float)samples[n - 1] * scale : 0;
            z[j] = within_frame(add_scaled(z[j], {before, z[j].x}, -emphasis), lane, j);
        }
    }
}

INLINE float energy_of(const float2 (&z)[POINTS]) {
    float energy = 0;
#pragma unroll
    for (int j = 0; j < PAIRS; j++) energy = fmaf(z[j].x, z[j].x, fmaf(z[j].y, z[j].y, energy));
    return energy;
}

/* Returns the lane's share of the energy. The window is padded with zeros, and halved for `real_spectrum`. */
INLINE float condition(const Spectral &spec, int lane, float2 (&z)[POINTS]) {
    if (spec.remove_dc_offset) {
        float sum = 0;
#pragma unroll
        for (int j = 0; j < PAIRS; j++) sum += z[j].x + z[j].y;
        float mean = frame_sum(sum) / FRAME_LENGTH;
#pragma unroll
        for (int j = 0; j < PAIRS; j++) z[j] = within_frame(z[j] - float2{mean, mean}, lane, j);
    }
    float energy = spec.energy_column >= 0 && spec.raw_energy ? energy_of(z) : 0;
#pragma unroll
    for (int j = PAIRS - 1; j >= 0; j--) {
        if (FRAME_PREEMPHASIS) {
            float before = from_lane(j && lane == LANES - 1 ? z[j ? j - 1 : 0].y : z[j].y, lane ? lane - 1 : LANES - 1);
            if (j == 0 && lane == 0) before = z[0].x;
            z[j] = add_scaled(z[j], {before, z[j].x}, -spec.preemphasis);
        }
        float2 window = __ldg((const float2 *)spec.window + lane + LANES * j);
        z[j] = {z[j].x * window.x, z[j].y * window.y};
    }
    return spec.energy_column >= 0 && !spec.raw_energy ? 4 * energy_of(z) : energy;
}

/* A spare lane does the arithmetic of the last one that has rows, and stores nothing. */
INLINE int holder_of(int lane) { return HOLDERS == LANES || lane < HOLDERS ? lane : HOLDERS - 1; }

/* The frame's complex transform, from point lane + LANES * j in z[j] to bin lane + HOLDERS * j in bins[j]. */
INLINE void transform(const float2 *roots, int lane, float2 (&z)[POINTS], float2 *square, float2 (&bins)[BINS]) {
    float2 *column = square + threadIdx.x % 32;
    fft(z);
    column[0] = z[0];
#pragma unroll
    for (int k = 1; k < POINTS; k++) column[k * PITCH] = z[k] * __ldg(roots + k * LANES);
    __syncwarp();
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        float2 row[LANES];
#pragma unroll
        for (int n = 0; n < LANES; n++) row[n] = column[(r * HOLDERS + holder_of(lane)) * PITCH - lane + n];
        fft(row);
#pragma unroll
        for (int k = 0; k < LANES; k++) bins[r + ROWS * k] = row[k];
    }
    __syncwarp();
}

/* Complex bins k and NYQUIST - k give the real signal's bins of the same numbers. The partner lane has the second. */
INLINE void real_spectrum(const float2 *roots, int lane, const float2 (&bins)[BINS], float *spectrum) {
    const int holder = holder_of(lane), partner = lane ? HOLDERS - holder : 0;
    float *low = spectrum + holder, *high = spectrum + NYQUIST - holder;
#pragma unroll
    for (int j = 0; j < BINS / 2; j++) {
        float2 a = bins[j], sent = lane ? bins[BINS - 1 - j] : bins[(BINS - j) % BINS];
        float2 b = {from_lane(sent.x, partner), from_lane(sent.y, partner)};
        float2 even = {a.x + b.x, a.y - b.y}, odd = float2{a.y + b.y, b.x - a.x} * __ldg(roots + HOLDERS * j);
        if (lane != holder) continue;
        low[HOLDERS * j] = spectrum_of(even + odd), high[-HOLDERS * j] = spectrum_of(even - odd);
    }
    if (lane == 0) spectrum[NYQUIST / 2] = spectrum_of(bins[BINS / 2] + bins[BINS / 2]);
    if (lane < BANK_UNROLL) spectrum[NYQUIST + 1 + lane] = 0; /* Padded filters reach here. */
    __syncwarp();
}

/* A block takes `turns` * BLOCK_FRAMES consecutive frames, so their overlap is read from the cache. With
 * w = exp(-2 pi i / the FFT's size), `spec.roots` has POINTS rows of w^(2 * row * lane), and then w^k for each k below
 * NYQUIST / 2 + LANES. */
extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS)
spectral(const Item *items, int count, int64_t rows, int width, Spectral spec, const SAMPLE *data, const float *history,
         int kept, float gain, int turns, float *out) {
    __shared__ float2 shared[WARPS][WARP_ROOM];
    const int lane = frame_lane(), warp = threadIdx.x / 32, group = threadIdx.x % 32 / LANES;
    if (group == WARP_FRAMES) return; /* The warp's last threads are too few for a frame. */
    float *scratch = (float *)shared[warp] + group * FRAME_ROOM;
    const float2 *roots = (const float2 *)spec.roots + lane;
    int64_t first = (int64_t)blockIdx.x * turns * BLOCK_FRAMES;
    int index = item_of_row(items, count, first);
    for (; turns && first < rows; turns--, first += BLOCK_FRAMES) {
        const int64_t own_row = first + warp * WARP_FRAMES + group;
        const int64_t row = min64(own_row, rows - 1); /* Spare threads repeat the last frame, to keep in step. */
        while (index + 1 < count && items[index + 1].out_start <= row) index++;
        const Item &item = items[index];
        const int64_t frame = item.done + row - item.out_start, start = spec.first_sample + frame * spec.frame_shift;
        const bool in_chunk = start - SIGNAL_PREEMPHASIS >= item.seen && start + FRAME_LENGTH <= item.seen + item.size;
        float2 z[POINTS] = {}, bins[BINS];
        if (in_chunk) {
            const SAMPLE *samples = data + item.start + start - item.seen;
            load_pairs<SIGNAL_PREEMPHASIS>(samples, gain * spec.scale, spec.signal_preemphasis, lane, z);
        } else {
            Rows<SAMPLE> audio(item, data, history, kept, 1, gain);
#pragma unroll 1
            for (int n = 0; n < 2 * PAIRS; n++) { /* Each lane gathers the samples that it will load. */
                int at = 2 * (lane + n / 2 * LANES) + n % 2;
                if (at < FRAME_LENGTH) scratch[at] = sample_at(spec, audio, start + at);
            }
            load_pairs<false>(scratch, 1, 0, lane, z);
        }
        __syncwarp();
        if (DITHER) {
            const Noise noise(item.seed, frame);
#pragma unroll
            for (int j = 0; j < PAIRS; j++)
                z[j] = within_frame(noise.added_to(z[j], lane + LANES * j, spec.dither), lane, j);
        }
        float energy = condition(spec, lane, z);
        transform(roots, lane, z, shared[warp], bins);
        real_spectrum(roots + NYQUIST, lane, bins, scratch);
        write_features(spec, scratch, energy, scratch + FILTERED, row == own_row ? out + row * width : nullptr);
    }
}
