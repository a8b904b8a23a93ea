/* The recurrence of a GRU layer. A block takes a few streams from their first row to their last, with their states in
 * shared memory and one barrier for each step of time. `gru_input.cu` has made the input terms. */
#include "gru_cell.cuh"

#ifndef UNITS
#define UNITS 128 /* The state's size, padded to a multiple of 16 */
#endif
#ifndef IN_REGISTERS
#define IN_REGISTERS 1
#endif
#ifndef STREAMS
#define STREAMS 16 /* The most that a block takes */
#endif
#ifndef THREADS
#define THREADS (2 * UNITS)
#endif
#ifndef TERM_BITS
#define TERM_BITS 0 /* With STATE_BITS, the fraction bits of fixed point; 0 for floating point */
#endif
#ifndef STATE_BITS
#define STATE_BITS 0
#endif

#if STATE_BITS
typedef int16_t Kept;
#else
typedef float Kept;
#endif
constexpr float TERM_ONE = 1 << TERM_BITS, STATE_ONE = 1 << STATE_BITS;

struct Stream {
    int64_t start;
    int rows, slot;
};

/* What a block works on. The streams are in order of falling length. */
struct Work {
    const float *terms;
    float *out;
    int size;
    const Stream *streams;
    float *now, *next; /* States, [STREAMS][UNITS] */

    /* A step is too short to hide the latency of device memory, and no register is free to load ahead into. */
    INLINE void prefetch_terms(int count, int time) const {
        constexpr int STRIDE = 16, LINES = 3 * UNITS / STRIDE;
#pragma unroll 1
        for (int i = threadIdx.x; i < count * LINES; i += THREADS) {
            const Stream s = streams[i / LINES];
            const float *from = terms + (s.start + time) * (3 * UNITS) + i % LINES * STRIDE;
            if (time < s.rows) asm volatile("prefetch.global.L2 [%0];" : : "l"(from));
        }
    }

    INLINE void read_terms(int stream, int time, int unit, float (&x)[3]) const {
        const Stream s = streams[stream];
        const float *from = terms + (s.start + time) * (3 * UNITS) + unit;
#pragma unroll
        for (int gate = 0; gate < 3; gate++) x[gate] = time < s.rows ? from[gate * UNITS] : 0.0f;
    }

    INLINE void renew(int stream, int time, int unit, float (&x)[3], float (&g)[3]) const {
#pragma unroll
        for (int gate = 0; gate < 3 && STATE_BITS; gate++) {
            x[gate] = saturated<32>(x[gate] * TERM_ONE) / TERM_ONE;
            g[gate] = saturated<32>(g[gate] * TERM_ONE) / TERM_ONE;
        }
        float state = next_state(x, g, now[stream * UNITS + unit]);
        if (STATE_BITS) state = saturated<16>(state * STATE_ONE) / STATE_ONE;
        next[stream * UNITS + unit] = state;
        const Stream s = streams[stream];
        if (time < s.rows && unit < size) out[(s.start + time) * size + unit] = state;
    }
};

#if IN_REGISTERS
/* Up to 128 units, the block's registers hold the whole matrix. Four neighbouring lanes share two units, each with a
 * quarter of their weights, so a value read from shared memory serves six products. They take two streams at a time,
 * and trade partial sums until each lane has one unit of one stream. A lane's own unit and stream have the index 0. */
struct Recurrence {
    static constexpr int GROUP = 2;
    float weights[2][3][UNITS / 4], bias[3];
    int quarter = threadIdx.x % 4, unit = threadIdx.x / 4 * 2 + threadIdx.x % 2;

    INLINE Recurrence(const float *matrix) {
#pragma unroll
        for (int gate = 0; gate < 3; gate++) {
            bias[gate] = matrix[(UNITS * 3 + gate) * UNITS + unit];
#pragma unroll
            for (int i = 0; i < UNITS / 4; i++) {
                const float *row = matrix + ((i / 4 * 16 + 4 * quarter + i % 4) * 3 + gate) * UNITS;
                weights[0][gate][i] = row[unit], weights[1][gate][i] = row[unit ^ 1];
            }
        }
    }

    INLINE void step(const Work &work, int first, int time) const {
        const int stream = first + quarter / 2;
        float x[3], g[3], sums[2][2][3] = {};
        work.read_terms(stream, time, unit, x);
#pragma unroll
        for (int i = 0; i < UNITS / 16; i++) {
#pragma unroll
            for (int s = 0; s < 2; s++) {
                const float4 v = reinterpret_cast<const float4 *>(work.now + (stream ^ s) * UNITS)[4 * i + quarter];
                const float state[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
                for (int j = 0; j < 24; j++) {
                    const int k = j / 6, u = j / 3 % 2, gate = j % 3;
                    sums[s][u][gate] = fmaf(state[k], weights[u][gate][4 * i + k], sums[s][u][gate]);
                }
            }
        }
#pragma unroll
        for (int gate = 0; gate < 3; gate++) {
            const float own = sums[0][0][gate] + __shfl_xor_sync(ALL_LANES, sums[0][1][gate], 1);
            const float other = sums[1][0][gate] + __shfl_xor_sync(ALL_LANES, sums[1][1][gate], 1);
            g[gate] = own + __shfl_xor_sync(ALL_LANES, other, 2) + bias[gate];
        }
        work.renew(stream, time, unit, x, g);
    }
};
#else
/* A larger matrix comes from the L2 cache at each step. A thread takes a unit at a time, for all streams. */
struct Recurrence {
    static constexpr int GROUP = STREAMS;
    const float *matrix;

    INLINE Recurrence(const float *matrix) : matrix(matrix) {}

    INLINE void step(const Work &work, int, int time) const {
        for (int unit = threadIdx.x; unit < UNITS; unit += THREADS) {
            float x[STREAMS][3], g[STREAMS][3];
#pragma unroll
            for (int s = 0; s < STREAMS; s++) {
                work.read_terms(s, time, unit, x[s]);
                for (int gate = 0; gate < 3; gate++) g[s][gate] = matrix[(int64_t(UNITS) * 3 + gate) * UNITS + unit];
            }
#pragma unroll 4
            for (int k = 0; k < UNITS; k += 4) {
                float weights[12];
#pragma unroll
                for (int j = 0; j < 12; j++) weights[j] = matrix[int64_t(k * 3 + j) * UNITS + unit];
#pragma unroll
                for (int s = 0; s < STREAMS; s++) {
                    const float4 v = *reinterpret_cast<const float4 *>(work.now + s * UNITS + k);
                    const float state[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
                    for (int j = 0; j < 12; j++) g[s][j % 3] = fmaf(state[j / 3], weights[j], g[s][j % 3]);
                }
            }
#pragma unroll
            for (int s = 0; s < STREAMS; s++) work.renew(s, time, unit, x[s], g[s]);
        }
    }
};
#endif

/* `matrix` is [UNITS + 1][3][UNITS], with the bias last. `order` lists the items, longest first; groups of them are
 * dealt to the blocks like cards, which evens out the work. `hidden` may be null. */
extern "C" __global__ void __launch_bounds__(THREADS, 1)
gru(const float *terms, const float *matrix, const Item *items, const int64_t *order, int count, Kept *hidden,
    float *out, int size) {
    extern __shared__ float4 states[];
    __shared__ Stream streams[STREAMS];
    constexpr int GROUP = Recurrence::GROUP;
    if (const int s = threadIdx.x; s < STREAMS) {
        const int rank = (s / GROUP * gridDim.x + blockIdx.x) * GROUP + s % GROUP;
        const Item *item = rank < count ? items + order[rank] : nullptr;
        streams[s] = item ? Stream{item->start, int(item->size), int(item->slot)} : Stream{0, 0, 0};
    }
    __syncthreads();
    float *now = reinterpret_cast<float *>(states);
    Work work{terms, out, size, streams, now, now + STREAMS * UNITS};
    for (int i = threadIdx.x; i < STREAMS * UNITS; i += THREADS) {
        const Stream s = streams[i / UNITS];
        now[i] = hidden && s.rows && i % UNITS < size ? hidden[int64_t(s.slot) * size + i % UNITS] / STATE_ONE : 0.0f;
    }
    const Recurrence recurrence(matrix);
    __syncthreads();

    for (int time = 0, live = STREAMS; time < streams[0].rows; time++) {
        while (streams[live - GROUP].rows <= time) live -= GROUP;
        work.prefetch_terms(live, time + 2);
#pragma unroll 1
        for (int first = 0; first < live; first += GROUP) recurrence.step(work, first, time);
        __syncthreads();
        now = work.next, work.next = work.now, work.now = now;
    }

    for (int i = threadIdx.x; hidden && i < STREAMS * size; i += THREADS) {
        const Stream s = streams[i / size];
        const int unit = i % size;
        if (s.rows) hidden[int64_t(s.slot) * size + unit] = out[(s.start + s.rows - 1) * size + unit] * STATE_ONE;
    }
}
