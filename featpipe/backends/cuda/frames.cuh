/* The two ends of both spectral kernels: from an utterance to a frame's samples, and from a spectrum to features.
 * LANES neighbouring threads of a warp have one frame. Every running thread of the warp must make each call. */
#include "fft.cuh"
#include "noise.cuh"

#ifndef DITHER
#define DITHER 1
#endif
#ifndef USE_POWER
#define FRAME_PREEMPHASIS 1
#define SIGNAL_PREEMPHASIS 1
#define USE_POWER 0
#endif
constexpr int LANES = FRAME_LANES;
constexpr int BANK_UNROLL = 4; /* spectral.py has the same number. */

/* The reference's specification, and tables. The bank is dealt to the lanes in rounds: lane l of round r has filter
 * r * LANES + l, padded to the rounds[r] bins from first_bins[filter], a multiple of BANK_UNROLL. `weights` has, round
 * after round and for each BANK_UNROLL of those bins, a float4 for every lane. */
struct Spectral {
    const float *window;
    const float *roots; /* Of unity, as each kernel lays them out */
    const int *rounds;
    const int *first_bins;
    const float *weights;
    const float *dct; /* (filters, features), or null */
    int frame_length;
    int frame_shift;
    int first_sample;
    int fft_size;
    int filters;
    int features;
    int first_column;
    int energy_column;
    float scale;
    float dither;
    float preemphasis;
    float signal_preemphasis;
    float log_floor;
    float log_offset;
    float log_scale;
    float log_shift;
    float energy_floor;
    bool mirror;
    bool repeat_edge;
    bool remove_dc_offset;
    bool raw_energy;
};

INLINE float spectrum_of(float2 z) {
    float power = fmaf(z.x, z.x, z.y * z.y);
    return USE_POWER ? power : power * rsqrtf(fmaxf(power, 1.2e-38f)); /* Within 3 ulp, without sqrtf's branches */
}

INLINE int frame_lane() { return threadIdx.x % 32 % LANES; }

/* The `x` of another of this frame's lanes. */
INLINE float from_lane(float x, int lane) { return __shfl_sync(ALL_LANES, x, threadIdx.x % 32 - frame_lane() + lane); }

/* Over this frame's lanes, which all get the same bits. */
INLINE float frame_sum(float x) {
    constexpr int RUN = LANES & -LANES; /* Runs of a power of two are summed by halves, and then one by one. */
#pragma unroll
    for (int distance = RUN / 2; distance; distance /= 2) x += __shfl_xor_sync(ALL_LANES, x, distance);
    float sum = RUN == LANES ? x : from_lane(x, 0);
#pragma unroll
    for (int lane = RUN; lane < LANES; lane += RUN) sum += from_lane(x, lane);
    return sum;
}

/* The scaled signal at `t`, which may lie beyond either end of the utterance. */
INLINE float sample_at(const Spectral &spec, const Rows<SAMPLE> &audio, int64_t t) {
    if (t < 0 || t >= audio.length) {
        if (!spec.mirror) return 0;
        int64_t period = max64(1, 2 * audio.length - (spec.repeat_edge ? 0 : 2));
        t = (t % period + period) % period;
        if (t >= audio.length) t = period - spec.repeat_edge - t;
    }
    float sample = audio.at(t) * spec.scale;
    return SIGNAL_PREEMPHASIS && t ? fmaf(audio.at(t - 1) * spec.scale, -spec.signal_preemphasis, sample) : sample;
}

/* `energy` is this lane's share. `filtered` is room for the filters, if there is a DCT. A null `out` writes nothing. */
INLINE void write_features(const Spectral &spec, const float *spectrum, float energy, float *filtered, float *out) {
    const int lane = frame_lane();
    if (spec.energy_column >= 0) {
        energy = __logf(fmaxf(frame_sum(energy), spec.energy_floor));
        if (out && lane == 0) out[spec.energy_column] = energy;
    }
    const float4 *weights = (const float4 *)spec.weights + lane;
    for (int round = 0, filter = lane; round * LANES < spec.filters; round++, filter += LANES) {
        const float *bin = spectrum + __ldg(spec.first_bins + filter);
        float sum = 0;
#pragma unroll 1
        for (int left = __ldg(spec.rounds + round); left > 0; left -= BANK_UNROLL, bin += BANK_UNROLL) {
            const float4 weight = __ldg(weights);
            sum = fmaf(bin[3], weight.w, fmaf(bin[2], weight.z, fmaf(bin[1], weight.y, fmaf(bin[0], weight.x, sum))));
            weights += LANES;
        }
        if (spec.log_floor)
            sum = fmaf(__logf(fmaxf(sum + spec.log_offset, spec.log_floor)), spec.log_scale, spec.log_shift);
        if (filter >= spec.filters) continue;
        if (spec.dct) filtered[filter] = sum;
        else if (out) out[spec.first_column + filter] = sum;
    }
    __syncwarp();
    if (!spec.dct) return;
    for (int feature = lane; feature < spec.features; feature += LANES) {
        float sum = 0;
        for (int i = 0; i < spec.filters; i++)
            sum = fmaf(filtered[i], __ldg(spec.dct + i * spec.features + feature), sum);
        if (out) out[spec.first_column + feature] = sum;
    }
    __syncwarp();
}
