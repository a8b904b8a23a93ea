/* Turns one channel of a granule into samples, for C and CUDA alike. Both take every sum in the same order.
 *
 * The work is 32 wide: subbands at first, and then the samples of a time slot. On a GPU that is a warp, and a `vfloat`
 * is one thread's float. On the CPU one thread goes through it in vectors. The includer defines `load`, `store`,
 * `splat`, `splat_at` and `fmadd`, how many floats all its threads take at once (LANES), THREADS, THREAD and SYNC(). */

enum { HISTORY = 15, ROWS = SLOTS / 2 }; /* The window spans 16 slots. The sums of ROWS slots fit in registers. */
enum { LEAD_GRANULES = 2 };              /* A granule's samples depend on so many before it, and on nothing older. */

#define FOR_LANES(lane) for (int lane = THREAD; lane < SUBBANDS; lane += LANES)
#define FOR_EACH(i, count) for (int i = THREAD; i < (count); i += THREADS)

/* One channel's state, and room to work in. */
typedef struct __attribute__((aligned(64))) {
    float overlap[SLOTS][SUBBANDS];
    float slots[HISTORY + SLOTS][2 * SUBBANDS]; /* The standard's vectors V, from the oldest on */
    float work[SLOTS][SUBBANDS];
    union {
        float lines[SLOTS * LINE_PITCH];
        float subbands[SLOTS][SUBBANDS];
        float samples[LINES]; /* The result */
    };
} Synthesis;

INLINE void dequantize(const Mp3Tables *tables, const Spectrum *__restrict__ spectrum, int channel,
                       float *__restrict__ lines) {
    const float *powers = tables->powers + MAX_VALUE;
    const SpectrumForm *form = &spectrum->form;
    const int count = form->count, channels = form->channels;
    const int16_t *places = tables->places[form->rate_index][form->shapes[channel]];
    const uint8_t *bands = tables->bands[form->rate_index][form->shapes[channel]];
    SYNC();
    FOR_EACH(i, SLOTS * LINE_PITCH) lines[i] = 0;
    SYNC();
    FOR_EACH(i, count) {
        const float *weights = spectrum->weights[channel][bands[2 * i]];
        Pair pair = spectrum->pairs[0][i];
        float x = weights[0] * powers[pair.x], y = weights[0] * powers[pair.y];
        if (channels == 2) {
            pair = spectrum->pairs[1][i];
            x += weights[1] * powers[pair.x], y += weights[1] * powers[pair.y];
        }
        lines[places[2 * i]] = x, lines[places[2 * i + 1]] = y;
    }
}

INLINE void reduce_aliasing(const Mp3Tables *tables, int shape, Synthesis *state) {
    FOR_LANES(lane) {
        for (int line = 0; line < SLOTS; line++) {
            const float *own = state->lines + line * LINE_PITCH + lane, *weights = tables->alias[shape][line] + lane;
            const float *mirrored = state->lines + (SLOTS - 1 - line) * LINE_PITCH + lane + (line < SLOTS / 2 ? -1 : 1);
            store(state->work[line] + lane, fmadd(load(weights + SUBBANDS), load(mirrored), load(weights) * load(own)));
        }
    }
}

/* Adds the product of ROWS rows of an IMDCT's matrix and some subbands' lines, each scaled by its `mask`. */
INLINE void add_imdct(vfloat *sums, const float *matrix, const float *lines, vfloat mask) {
    UNROLLED for (int k = 0; k < SLOTS; k++) {
        vfloat row = load(lines + k * SUBBANDS) * mask;
        UNROLLED for (int i = 0; i < ROWS; i++) sums[i] = fmadd(splat_at(matrix + i * IMDCT_PITCH, k), row, sums[i]);
    }
}

/* Its first half completes this granule's slots, and its second half is kept for the next. */
INLINE void apply_imdct(const Mp3Tables *tables, int block_type, bool is_mixed, Synthesis *state) {
    const float *matrix = tables->imdct[block_type], *normal = tables->imdct[NORMAL_BLOCK];
    FOR_LANES(lane) {
        const float *lines = (const float *)state->work + lane;
        const vfloat is_normal = is_mixed ? load(tables->lowest_two + lane) : splat(0);
        for (int first = 0; first < 2 * SLOTS; first += ROWS) {
            vfloat sums[ROWS] = {};
            if (first < SLOTS) UNROLLED for (int i = 0; i < ROWS; i++) sums[i] = load(state->overlap[first + i] + lane);
            add_imdct(sums, matrix + first * IMDCT_PITCH, lines, 1 - is_normal);
            if (is_mixed) add_imdct(sums, normal + first * IMDCT_PITCH, lines, is_normal);
            float(*out)[SUBBANDS] = first < SLOTS ? state->subbands + first : state->overlap + (first - SLOTS);
            UNROLLED for (int i = 0; i < ROWS; i++) store(out[i] + lane, sums[i]);
        }
    }
}

INLINE void apply_dct(const Mp3Tables *tables, Synthesis *state) {
    FOR_LANES(lane) {
        for (int odd = 0; odd < 2; odd++) {
            vfloat sums[ROWS] = {};
            for (int k = 0; k < SUBBANDS; k++) {
                vfloat row = load(tables->cosines[odd] + k * SUBBANDS + lane);
                UNROLLED for (int i = 0; i < ROWS; i++)
                    sums[i] = fmadd(splat(state->subbands[2 * i + odd][k]), row, sums[i]);
            }
            UNROLLED for (int i = 0; i < ROWS; i++) store(state->work[2 * i + odd] + lane, sums[i]);
        }
    }
}

/* A slot's 64 values are the 32 of its DCT, forwards and backwards. Their signs are in the window. */
INLINE void spread_out(Synthesis *state) {
    for (int slot = 0; slot < SLOTS; slot++) {
        float *__restrict__ values = state->slots[HISTORY + slot];
        const float *__restrict__ dct = state->work[slot];
        FOR_EACH(i, 16) values[i] = dct[16 + i], values[48 + i] = dct[i];
        FOR_EACH(i, 32) values[16 + i] = dct[-i & 31]; /* The first has no weight. */
    }
}

INLINE void apply_window(const Mp3Tables *tables, Synthesis *state) {
    FOR_LANES(lane) {
        for (int first = 0; first < SLOTS; first += ROWS) {
            vfloat sums[ROWS] = {};
            UNROLLED for (int age = 0; age <= HISTORY; age++) {
                vfloat weight = load(tables->window[age] + lane);
                const int slot = HISTORY + first - age, at = age % 2 * SUBBANDS + lane;
                UNROLLED for (int i = 0; i < ROWS; i++)
                    sums[i] = fmadd(weight, load(state->slots[slot + i] + at), sums[i]);
            }
            UNROLLED for (int i = 0; i < ROWS; i++) store(state->samples + (first + i) * SUBBANDS + lane, sums[i]);
        }
    }
    SYNC();
    for (int slot = 0; slot < HISTORY; slot++)
        FOR_EACH(i, 2 * SUBBANDS) state->slots[slot][i] = state->slots[SLOTS + slot][i];
}

INLINE void synthesize(const Mp3Tables *tables, const Spectrum *spectrum, int channel, Synthesis *state) {
    dequantize(tables, spectrum, channel, state->lines), SYNC();
    reduce_aliasing(tables, spectrum->form.shapes[channel], state), SYNC();
    apply_imdct(tables, spectrum->form.block_types[channel], spectrum->form.is_mixed[channel], state), SYNC();
    apply_dct(tables, state), SYNC();
    spread_out(state), SYNC();
    apply_window(tables, state), SYNC();
}
