/* Each lane takes one frame from samples to features. The frames of a block may come from different items, so short
 * chunks fill the lanes too, and no frame's bits depend on its neighbours. */
#include "chunks.h"
#include "fft.h"
#include "noise.h"
#include "transpose.h"

/* As `Filters` of spectral.py. */
#define FILTERS(of) int64_t of##count; const int32_t *of##first; const int32_t *of##widths; const float *of##weights;
#define FILTERS_OF(a, name) {a->name##_count, a->name##_first, a->name##_widths, a->name##_weights}
typedef struct { FILTERS() } Filters;
enum { GROUP = 4 };

KERNEL(spectral, CHUNKS FFT
       int64_t frame_length; int64_t frame_shift; int64_t first_sample; double scale; double signal_preemphasis;
       int64_t mirror; int64_t repeat_edge; double dither; int64_t remove_dc_offset; double preemphasis;
       const float *window; int64_t use_power;
       FILTERS(bank_) double log_floor; double log_offset; double log_scale; double log_shift; FILTERS(dct_)
       int64_t first_column; int64_t energy_column; int64_t raw_energy; double energy_floor;
       float *out; int64_t out_dim;);
typedef spectral_args Spectral;

typedef struct {
    const float *samples[LANES];
    float *out[LANES];
    NoiseKeys keys;
} Block;

/* `count` samples from `position`, scaled and pre-emphasised. Those outside the utterance are zero. */
static void read_signal(const Spectral *a, const Item *item, int64_t position, int64_t count, float *out) {
    Chunks chunks = CHUNKS_OF(a);
    float scale = a->scale, emphasis = a->signal_preemphasis, before;
    read_rows(&chunks, item, position, count, out);
    if (emphasis) { /* From the end, so that it works in place */
        read_rows(&chunks, item, position - 1, 1, &before);
        int64_t at = min64(count, item->seen + item->size - position);
        for (; at > LANES; at -= LANES)
            store(out + at - LANES, load(out + at - LANES) - emphasis * load(out + at - LANES - 1));
        while (at-- > 0) out[at] -= emphasis * (at ? out[at - 1] : before);
    }
    if (scale != 1)
        for (int64_t i = 0; i < count; i++) out[i] *= scale;
}

/* The same, with the padding that the specification asks for. */
static void read_padded(const Spectral *a, const Item *item, int64_t position, int64_t count, float *out) {
    int64_t length = item->seen + item->size, period = max64(1, 2 * length - (a->repeat_edge ? 0 : 2));
    read_signal(a, item, position, count, out);
    for (int64_t at = position; a->mirror && at < position + count; at++) {
        if (at >= 0 && at < length) {
            at = length - 1;
        } else {
            int64_t folded = (at % period + period) % period;
            if (folded >= length) folded = period - a->repeat_edge - folded;
            if (folded >= position && folded < position + count) out[at - position] = out[folded - position];
            else read_signal(a, item, folded, 1, out + (at - position));
        }
    }
}

/* Bytes `from` to `to` of `array` come into the second-level cache while a block is computed. */
INLINE void prefetch(const void *array, int64_t from, int64_t to) {
    for (; from < to; from += 64) __builtin_prefetch((const char *)array + from, 0, 2);
}

INLINE void prefetch_samples(const Spectral *a, const Item *item, int64_t position, int64_t count) {
    int64_t size = a->is_int16 ? sizeof(int16_t) : sizeof(float), first = max64(position - item->seen, 0);
    prefetch(a->data, (item->start + first) * size, (item->start + min64(first + count, item->size)) * size);
}

/* Of x[i], or of their squares about `centre`. Four sums hide the latency of an addition. */
INLINE vfloat total(const vfloat *x, int64_t count, bool squares, vfloat centre) {
    vfloat sums[4] = {0};
    int64_t at = 0;
    for (; at + 4 <= count; at += 4)
        UNROLLED for (int i = 0; i < 4; i++)
            sums[i] = squares ? fmadd(x[at + i] - centre, x[at + i] - centre, sums[i]) : sums[i] + x[at + i];
    for (; at < count; at++) sums[0] += squares ? (x[at] - centre) * (x[at] - centre) : x[at];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Adding 0 * x keeps an overflow from passing as a number. */
INLINE vfloat floored_log(vfloat x, float floor) { return fmadd(x, splat(0), vlog(vmax(splat(floor), x))); }

/* Removes the offset, pre-emphasises and applies the window. Returns the energy, if that is wanted. */
static vfloat shape(const Spectral *a, vfloat *restrict x) {
    int64_t length = a->frame_length;
    vfloat zero = {0}, energy = zero, mean = a->remove_dc_offset ? total(x, length, false, zero) / (float)length : zero;
    if (a->energy_column >= 0 && a->raw_energy) energy = total(x, length, true, mean);
    vfloat previous = x[0] - mean, emphasis = splat(-a->preemphasis);
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < length; i++) {
        vfloat sample = x[i] - mean;
        x[i] = fmadd(previous, emphasis, sample) * a->window[i];
        previous = sample;
    }
    return a->energy_column >= 0 && !a->raw_energy ? total(x, length, true, zero) : energy;
}

/* Takes the filters a group at a time, so that their sums do not wait for one another. */
static void apply(const Filters *filters, const vfloat *x, vfloat *restrict y) {
    const float *weights = filters->weights;
    for (int64_t group = 0; group * GROUP < filters->count; group++, y += GROUP) {
        const vfloat *inputs[GROUP];
        vfloat sums[GROUP] = {0};
        UNROLLED for (int i = 0; i < GROUP; i++) inputs[i] = x + filters->first[group * GROUP + i];
        for (int64_t at = 0; at < filters->widths[group]; at++, weights += GROUP)
            UNROLLED for (int i = 0; i < GROUP; i++) sums[i] = fmadd(inputs[i][at], splat(weights[i]), sums[i]);
        UNROLLED for (int i = 0; i < GROUP; i++) y[i] = sums[i];
    }
}

static void take_logs(const Spectral *a, vfloat *bands, int64_t count) {
    float floor = a->log_floor;
    vfloat offset = splat(a->log_offset), scale = splat(a->log_scale), shift = splat(a->log_shift);
    for (int64_t at = 0; at < count; at += GROUP)
        UNROLLED for (int i = 0; i < GROUP; i++)
            bands[at + i] = fmadd(floored_log(bands[at + i] + offset, floor), scale, shift);
}

static void compute(const Spectral *a, const Block *block, vfloat *restrict work, vfloat *restrict spectrum) {
    load_columns(block->samples, a->frame_length, work);
    if (a->dither) add_noise(&block->keys, a->dither, work, a->frame_length);
    vfloat energy = floored_log(shape(a, work), a->energy_floor);
    if (a->energy_column >= 0) store_columns(block->out, a->energy_column, 1, &energy);
    if (!a->bank_count) { /* With no filters, the output is the windowed frame. */
        store_columns(block->out, 0, a->frame_length, work);
        return;
    }

    power_spectrum(&FFT_OF(a), work, a->frame_length, spectrum);
    if (!a->use_power)
        for (int64_t k = 0; k < a->bins; k++) spectrum[k] = vsqrt(spectrum[k]);

    Filters bank = FILTERS_OF(a, bank), dct = FILTERS_OF(a, dct);
    vfloat *bands = work, *cepstra = work + bank.count + GROUP;
    apply(&bank, spectrum, bands);
    if (a->log_floor) take_logs(a, bands, bank.count);
    if (dct.first) apply(&dct, bands, cepstra);
    store_columns(block->out, a->first_column, dct.first ? dct.count : bank.count, dct.first ? cepstra : bands);
}

static int64_t spectral_kernel(const Spectral *a) {
    int64_t room = max64(fft_room(&FFT_OF(a)), a->bank_count + a->dct_count + 2 * GROUP);
    vfloat *work = allocate_vectors(room + max64(a->bins, a->frame_length));
    if (!work) return KERNEL_NO_MEMORY;
    vfloat *spectrum = work + room;
    float *samples = (float *)spectrum; /* They are used up before the spectrum is made. */

    Block block = {0};
    int64_t lane = 0;
    for (const Item *item = a->items; item < a->items + a->num_items; item++) {
        for (int64_t row = 0, run; row < item->out_size; row += run) {
            /* Frames that overlap are read as one run. */
            run = a->frame_shift > a->frame_length ? 1 : min64(LANES - lane, item->out_size - row);
            int64_t frame = item->done + row, position = a->first_sample + frame * a->frame_shift;
            int64_t span = (run - 1) * a->frame_shift + a->frame_length;
            float *start = samples + lane * a->frame_length, *out = a->out + (item->out_start + row) * a->out_dim;
            read_padded(a, item, position, span, start);
            prefetch_samples(a, item, position + span, min64(run * a->frame_shift, span));
            prefetch(out, 0, run * a->out_dim * sizeof(float));
            for (int64_t i = 0; i < run; i++, lane++) {
                block.samples[lane] = start + i * a->frame_shift;
                block.out[lane] = out + i * a->out_dim;
                if (a->dither) set_noise_key(&block.keys, lane, item->seed, frame + i);
            }
            if (lane == LANES) compute(a, &block, work, spectrum), lane = 0;
        }
    }
    if (lane) {
        for (; lane < LANES; lane++) { /* Spare lanes repeat the first. */
            block.samples[lane] = block.samples[0], block.out[lane] = block.out[0];
            block.keys.low[lane] = block.keys.low[0], block.keys.high[lane] = block.keys.high[0];
        }
        compute(a, &block, work, spectrum);
    }
    free(work);
    return 0;
}
