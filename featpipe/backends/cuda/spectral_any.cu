/* From samples to features for an FFT of any size. A warp has a frame, and takes it as a complex signal through
 * Stockham passes, one for each factor of the size, between two buffers. */
#define FRAME_LANES 32
#include "frames.cuh"

/* Leaves the windowed frame in `signal`, and returns the lane's share of the energy. */
INLINE float cut_frame(const Spectral &spec, const Rows<SAMPLE> &audio, int64_t seed, int64_t frame, float *samples,
                       float2 *signal) {
    const int lane = threadIdx.x % LANES, length = spec.frame_length;
    const int64_t start = spec.first_sample + frame * spec.frame_shift;
    const Noise noise(seed, frame);
    float sum = 0, energy = 0;
    for (int n = 2 * lane; n < length; n += 2 * LANES) {
        bool both = n + 1 < length;
        float2 pair = {sample_at(spec, audio, start + n), both ? sample_at(spec, audio, start + n + 1) : 0};
        if (DITHER) pair = noise.added_to(pair, n / 2, spec.dither);
        samples[n] = pair.x, samples[n + 1] = pair.y;
        sum += both ? pair.x + pair.y : pair.x;
    }
    const float mean = spec.remove_dc_offset ? frame_sum(sum) / length : 0;
    __syncwarp();
    for (int n = lane; n < spec.fft_size; n += LANES) {
        float raw = 0, windowed = 0;
        if (n < length) {
            raw = samples[n] - mean;
            windowed = fmaf(-spec.preemphasis, samples[n ? n - 1 : 0] - mean, raw) * spec.window[n];
        }
        signal[n] = {windowed, 0};
        energy += spec.raw_energy ? raw * raw : windowed * windowed;
    }
    __syncwarp();
    return energy;
}

/* Joins transforms of `done` points, `radix` at a time. `roots[k]` is exp(-2 pi i k / size). */
INLINE void fft_pass(const float2 *from, float2 *to, const float2 *roots, int size, int done, int radix) {
    const int joined = done * radix, stride = size / radix, spacing = size / joined;
    for (int point = threadIdx.x % LANES; point < size; point += LANES) {
        const int bin = point % joined, first = point / joined * done + bin % done;
        float2 sum = from[first];
        for (int term = 1, root = 0; term < radix; term++) {
            root += bin * spacing;
            if (root >= size) root -= size;
            sum = sum + from[first + term * stride] * __ldg(roots + root);
        }
        to[point] = sum;
    }
    __syncwarp();
}

/* Each warp strides over the frames. Its two buffers, of `room` floats each, are in `workspace`, or shared if that is
 * null. `radices` ends with 0. */
extern "C" __global__ void spectral(const Item *items, int count, int64_t rows, int width, Spectral spec,
                                    const SAMPLE *data, const float *history, int kept, float gain, const int *radices,
                                    float *workspace, int room, float *out) {
    extern __shared__ float2 shared[];
    const int64_t warp = thread_index() / LANES;
    float2 *buffers = workspace ? (float2 *)workspace + warp * room : shared + threadIdx.x / LANES * room;
    for (int64_t row = warp; row < rows; row += gridDim.x * (blockDim.x / LANES)) {
        const Item &item = items[item_of_row(items, count, row)];
        float2 *signal = buffers, *spare = buffers + room / 2;
        Rows<SAMPLE> audio(item, data, history, kept, 1, gain);
        float energy = cut_frame(spec, audio, item.seed, item.done + row - item.out_start, (float *)spare, signal);
        for (int pass = 0, done = 1; radices[pass]; done *= radices[pass++]) {
            fft_pass(signal, spare, (const float2 *)spec.roots, spec.fft_size, done, radices[pass]);
            float2 *result = spare;
            spare = signal, signal = result;
        }
        float *spectrum = (float *)spare;
        for (int bin = threadIdx.x % LANES; bin < spec.fft_size / 2 + BANK_UNROLL; bin += LANES)
            spectrum[bin] = bin <= spec.fft_size / 2 ? spectrum_of(signal[bin]) : 0;
        __syncwarp();
        write_features(spec, spectrum, energy, (float *)signal, out + row * width);
    }
}
