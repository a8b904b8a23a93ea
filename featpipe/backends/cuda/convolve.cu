/* Overlap-save, with the response cut into parts as long as a block of samples; cpu/convolve.c explains the weights
 * that let a complex FFT of that length do it. A block of 256 threads makes one block of output. It transforms each
 * part, and the input that goes with it, itself: that is quick beside a job's other work, and needs no memory for
 * spectra. A thread holds 16 points, so an FFT is three of 16 with two exchanges through shared memory. */
#include "fft.cuh"
#include "samples.cuh"

constexpr int THREADS = 256, POINTS = 16, BLOCK = THREADS * POINTS; /* convolve.py has the same numbers. */
constexpr int PITCH = 16 * 17; /* Of the room for each 16 threads. Their own exchange has rows of 17, for the banks. */

struct Params { double start, taps, shift; };

/* `roots` has 16 rows of exp(-2 pi i thread (row + 1/4) / BLOCK), which include the thread's share of the weights, and
 * then 16 rows of exp(-2 pi i row column / 256). */
struct Transform {
    const float2 *outer, *inner;
    float2 *by_thread, *own;
    int lane;

    INLINE Transform(const float2 *roots, float2 *shared)
        : outer(roots + threadIdx.x), inner(roots + BLOCK + threadIdx.x % 16), by_thread(shared + threadIdx.x),
          own(shared + threadIdx.x / 16 * PITCH), lane(threadIdx.x % 16) {}

    INLINE static void weigh(float2 (&z)[POINTS]) {
#pragma unroll
        for (int j = 1; j < POINTS; j++) z[j] = turned<4 * POINTS>(z[j], j);
    }

    INLINE static void turn(float2 (&z)[POINTS], const float2 *roots, int pitch) {
#pragma unroll
        for (int j = 0; j < POINTS; j++)
            if (j || pitch == THREADS) z[j] = z[j] * __ldg(roots + j * pitch);
    }

    INLINE void transpose(float2 (&z)[POINTS]) const {
        __syncwarp();
#pragma unroll
        for (int j = 0; j < POINTS; j++) own[17 * j + lane] = z[j];
        __syncwarp();
#pragma unroll
        for (int j = 0; j < POINTS; j++) z[j] = own[17 * lane + j];
    }

    /* From sample thread + THREADS * j in z[j], to the frequencies in an order that only `backward` needs to know. */
    INLINE void forward(float2 (&z)[POINTS]) const {
        weigh(z), fft(z), turn(z, outer, THREADS);
        __syncthreads();
#pragma unroll
        for (int j = 0; j < POINTS; j++) by_thread[j * PITCH] = z[j];
        __syncthreads();
#pragma unroll
        for (int j = 0; j < POINTS; j++) z[j] = own[16 * j + lane];
        fft(z), turn(z, inner, 16), transpose(z), fft(z);
    }

    /* The same steps in the opposite order. Of a conjugate, that gives the conjugate of the inverse, times BLOCK. */
    INLINE void backward(float2 (&z)[POINTS]) const {
        fft(z), transpose(z), turn(z, inner, 16), fft(z);
        __syncwarp();
#pragma unroll
        for (int j = 0; j < POINTS; j++) own[16 * j + lane] = z[j];
        __syncthreads();
#pragma unroll
        for (int j = 0; j < POINTS; j++) z[j] = by_thread[j * PITCH];
        turn(z, outer, THREADS), fft(z), weigh(z);
    }
};

/* This thread's share of a block from `at` of `size` samples, with zeros outside those. */
template <class Value> INLINE void read_block(const Value *samples, int64_t size, int64_t at, float (&x)[POINTS]) {
    const int low = max64(0, min64(-at, BLOCK)), high = max64(0, min64(size - at, BLOCK));
#pragma unroll
    for (int j = 0, n = threadIdx.x; j < POINTS; j++, n += THREADS)
        x[j] = n >= low && n < high ? __ldg(samples + at + n) : 0;
}

/* An item has `spare` blocks beyond its share of the output. With `sums`, its whole convolution is measured. */
extern "C" __global__ void __launch_bounds__(THREADS)
convolve(const Item *items, int count, int spare, const SAMPLE *data, float gain, const BANK *bank, const float2 *roots,
         const Params *params, Sums *sums, float *out) {
    __shared__ float2 shared[16 * PITCH];
    const Tile tile = find_tile<&Item::out_start>(items, count, blockIdx.x, BLOCK, spare);
    const Item &item = items[tile.item];
    const int taps = params[tile.item].taps;
    const int64_t from = item.done + (taps ? (int64_t)params[tile.item].shift : 0), to = from + item.out_size;
    const int64_t t = ((sums ? item.done : from) / BLOCK + tile.number) * BLOCK; /* This block's first sample */
    if (!item.out_size || t >= (sums && taps ? item.done + item.out_size + item.last * (taps - 1) : to)) return;

    const SAMPLE *samples = data + item.start;
    float y[POINTS];
    read_block(samples, item.size, t - item.seen, y);
    if (taps) {
        if (sums) add_to(sums[tile.item][0], energy_of(y) * gain * gain);
        const Transform transform(roots, shared);
        const BANK *response = bank + (int64_t)params[tile.item].start;
        float2 product[POINTS] = {};
#pragma unroll 1
        for (int tap = 0; tap < taps && tap <= t; tap += BLOCK) {
            const int64_t at = t - tap - item.seen;
            if (at - BLOCK >= item.size) continue;
            float2 h[POINTS], z[POINTS];
            float before[POINTS];
            read_block(response, taps, tap, y);
#pragma unroll
            for (int j = 0; j < POINTS; j++) h[j] = {y[j], 0};
            transform.forward(h);
            read_block(samples, item.size, at, y), read_block(samples, item.size, at - BLOCK, before);
#pragma unroll
            for (int j = 0; j < POINTS; j++) z[j] = {y[j], before[j]};
            transform.forward(z);
#pragma unroll
            for (int j = 0; j < POINTS; j++) product[j] = product[j] + z[j] * h[j];
        }
#pragma unroll
        for (int j = 0; j < POINTS; j++) product[j].y = -product[j].y;
        transform.backward(product);
#pragma unroll
        for (int j = 0; j < POINTS; j++) y[j] = product[j].x * (1.0f / BLOCK / 32768);
        if (sums) add_to(sums[tile.item][1], energy_of(y) * gain * gain);
        if (sums && !tile.number && !threadIdx.x) sums[tile.item][2][0] += item.out_size;
    }
    if (!out) return;
    const int low = max64(0, min64(from - t, BLOCK)), high = max64(0, min64(to - t, BLOCK));
#pragma unroll
    for (int j = 0, n = threadIdx.x; j < POINTS; j++, n += THREADS)
        if (n >= low && n < high) out[item.out_start + (t - from) + n] = y[j] * gain;
}

/* Brings `out` to the power of the input, in place. */
extern "C" __global__ void keep_power(const Item *items, int count, const SAMPLE *data, float gain,
                                      const Params *params, const Sums *sums, float *out) {
    const Run run(items, count);
    const double taps = params[run.index].taps;
    if (!run.count || !taps) return;
    const double before = total_of(sums[run.index][0]), after = total_of(sums[run.index][1]);
    const double length = sums[run.index][2][0];
    const float factor = after ? sqrt(before / length * (length + taps - 1) / after) : 1;
    const float *from = out + run.item.out_start + (run.first - run.item.done);
    float y[HELD];
#pragma unroll
    for (int j = 0, n = threadIdx.x % 32; j < HELD; j++, n += 32) y[j] = n < run.count ? from[n] * factor : 0;
    run.write(out, y);
}
