/* Decodes FLAC frames on the CPU. A sample depends on the one before it, so each vector lane predicts another frame. */
#include "../../native/transpose.h"
#include "recording.h"

/* These count zeros and shift in one instruction each. They came with AVX2, and module.c checks for them. */
#ifdef __AVX2__
#define BIT_INSTRUCTIONS __attribute__((target("bmi,bmi2,lzcnt")))
BIT_INSTRUCTIONS INLINE uint64_t long_leading_zeros(uint64_t bits) { return _lzcnt_u64(bits); }
#else
#define BIT_INSTRUCTIONS
INLINE uint64_t long_leading_zeros(uint64_t bits) { return bits ? __builtin_clzll(bits) : 64; }
#endif

enum { STRETCH = 256 }; /* The samples of each lane that are decoded at a time, so that they stay in the first cache */
enum { WINDOW_BITS = 57 }; /* The least that 8 bytes hold from a given bit on */

typedef struct {
    const Frame *frame;
    int size; /* Of the current subframe; 0 if the lane is idle */
    Bits bits;
    Subframe subframe;
    Predictor predictor;
    int32_t row[STRETCH];
} Lane;

/* Reads Rice codes, `group` from each load, until fewer are left or they do not fit in a load. Returns how many.
 * Each is too large by `1 << rice`, as it keeps the 1 that ends its zeros. */
BIT_INSTRUCTIONS INLINE int read_groups(Bits *bits, int rice, int32_t *restrict out, int count, int group) {
    const uint8_t *bytes = (const uint8_t *)bits->words;
    uint64_t position = bits->position, end = bits->end;
    int done = 0;
    for (; done + group <= count && position < end; done += group) {
        uint64_t window = big_number(bytes + position / 8, 8) << position % 8, used = group * (rice + 1);
        UNROLLED for (int i = 0; i < group; i++) {
            uint64_t zeros = long_leading_zeros(window);
            window <<= zeros & 63;
            out[done + i] = (window >> (63 - rice)) + (zeros << rice);
            window <<= rice + 1, used += zeros;
        }
        if (used > WINDOW_BITS) break;
        position += used;
    }
    seek_bits(bits, position);
    return done;
}

BIT_INSTRUCTIONS void read_codes(Bits *bits, int rice, int32_t *restrict out, int count) {
    for (int done = 0; done < count;) {
        /* A code has about `rice + 2` bits. Past a parameter of 24, a long one might overflow unnoticed. */
        if (rice <= 10) done += read_groups(bits, rice, out + done, count - done, 4);
        else if (rice <= 24) done += read_groups(bits, rice, out + done, count - done, 2);
        if (done < count) out[done++] = read_rice(bits, rice) + (1u << rice);
    }
    for (int i = 0; i < count; i++) out[i] = unfolded(out[i] - (1u << rice));
}

typedef struct {
    vuint coefficients[MAX_ORDER], half, seen; /* `seen` is as in decode_subframe. */
    vint order, shift, size;
} Predictors;

/* Turns residuals into samples, in place. Those before `first` lie before `columns`.
 *
 * The sums wrap at 32 bits, which leaves the 17 bits above the largest shift right. So a sample of at most that many
 * bits is either right or out of range, and then its frame is decoded again with wide sums. */
INLINE void predict(Predictors *restrict all, vfloat *restrict columns, int first, int count, int order) {
    vuint latest = (vuint)columns[-1], seen = all->seen;
    vint index = first - (vint){0};
    for (int i = 0; i < count; i++, index += 1) {
        vuint sum = {0};
        UNROLLED for (int j = order - 1; j > 0; j--) sum += all->coefficients[j] * (vuint)columns[i - 1 - j];
        sum += all->coefficients[0] * latest;
        latest = (vuint)columns[i] + (vuint)((vint)sum >> all->shift & (index >= all->order));
        seen |= (latest + all->half) & (vuint)(index < all->size);
        columns[i] = (vfloat)latest;
    }
    all->seen = seen;
}

static void write_row(const Lane *lane, int channel, int first, void *restrict out, bool is_float) {
    const Frame *frame = lane->frame;
    Mix mix = mix_of(frame, channel, lane->subframe.wasted);
    int64_t from = max64(frame->from - first, 0), to = min64(frame->to - first, STRETCH), at = frame->out + first;
    if (is_float) {
        for (int64_t i = from; i < to; i++) mix_into(out, at + i, true, mix, lane->row[i]);
    } else if (frame->channels == 1) {
        int shift = mix.wasted + 16 - mix.depth;
        for (int64_t i = from; i < to; i++) ((int16_t *)out)[at + i] = (uint32_t)lane->row[i] << shift;
    } else {
        for (int64_t i = from; i < to; i++) mix_into(out, at + i, false, mix, lane->row[i]);
    }
}

static void decode_subframes(Lane *lanes, int channel, void *out, bool is_float) {
    Predictors all = {0};
    float *rows[LANES]; /* The transposition only moves bits, so it may take them for floats. */
    int size = 0, order = 0;
    for (int i = 0; i < LANES; i++) {
        Lane *lane = &lanes[i];
        Subframe *subframe = &lane->subframe;
        rows[i] = (float *)lane->row, lane->size = 0;
        if (!lane->frame || lane->bits.failed) continue;
        if (!start_subframe(&lane->bits, lane->frame, channel, subframe, &lane->predictor)) {
            lane->bits.failed = true;
            continue;
        }
        for (int j = 0; j < subframe->order; j++) all.coefficients[j][i] = lane->predictor.coefficients[j];
        all.order[i] = subframe->order, all.shift[i] = subframe->shift, all.half[i] = 1 << (subframe->depth - 1);
        all.size[i] = lane->size = lane->frame->size;
        size = max64(size, lane->size), order = max64(order, subframe->order);
    }
    vfloat history[MAX_ORDER + STRETCH], *columns = history + MAX_ORDER;
    memset(history, 0, MAX_ORDER * sizeof *history);
    for (int first = 0; first < size; first += STRETCH) {
        int count = min64(STRETCH, (size - first + 3) / 4 * 4);
        for (Lane *lane = lanes; lane < lanes + LANES; lane++) {
            int left = lane->size - first;
            read_stretch(&lane->bits, &lane->subframe, &lane->predictor, first, min64(STRETCH, left), lane->row);
        }
        load_columns((const float *const *)rows, count, columns);
        if (order <= 4) predict(&all, columns, first, count, 4);
        else if (order <= 8) predict(&all, columns, first, count, 8);
        else if (order <= SUBSET_ORDER) predict(&all, columns, first, count, SUBSET_ORDER);
        else predict(&all, columns, first, count, MAX_ORDER);
        store_columns(rows, 0, count, columns);
        memmove(history, history + count, MAX_ORDER * sizeof *history);
        for (int i = 0; i < LANES; i++)
            if (first < lanes[i].size) write_row(&lanes[i], channel, first, out, is_float);
    }
    for (int i = 0; i < LANES; i++) lanes[i].bits.failed |= lanes[i].size && all.seen[i] >> lanes[i].subframe.depth;
}

BIT_INSTRUCTIONS static bool decode_alone(const uint8_t *bytes, const Frame *frame, void *out, bool is_float) {
    return decode_frame(bytes, *frame, out, is_float);
}

/* The staged frames are those of one recording. */
bool decode_flac(const Staging *staging, void *out, bool is_float) {
    const Frame *frames = staged_frames(staging);
    bool in_lanes = frames->depth <= 16;
    Lane lanes[LANES] = {0};
    for (int64_t left = staging->frames; left > 0; left -= LANES) { /* The first frame is the last in memory. */
        for (int i = 0; i < LANES; i++)
            if ((lanes[i].frame = i < left ? &frames[left - 1 - i] : NULL))
                lanes[i].bits = bits_of(staging->bytes, lanes[i].frame);
        for (int channel = 0; in_lanes && channel < frames->channels; channel++)
            decode_subframes(lanes, channel, out, is_float);
        for (int i = 0; i < LANES && i < left; i++) {
            bool is_done = in_lanes && is_finished(&lanes[i].bits);
            if (!is_done && !decode_alone(staging->bytes, lanes[i].frame, out, is_float)) return false;
        }
    }
    return true;
}
