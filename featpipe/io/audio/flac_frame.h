/* Decodes one FLAC frame (RFC 9639, section 9), for C and CUDA alike. The includer defines DEVICE, INLINE, UNROLLED,
 * the integer types, `big_endian(word)`, and `leading_zeros(word)`, which is 32 for 0.
 *
 * The bytes are untrusted. Nothing is read past the word in which the frame ends, nothing is written outside the
 * frame's own samples, and every loop ends with the frame. */

#include "frame.h"

enum { MAX_ORDER = 32, SUBSET_ORDER = 12 }; /* Encoders keep to the second, unless they are told otherwise. */

typedef struct {
    const uint32_t *words;
    uint32_t position, end;    /* In bits */
    uint32_t high, low, ahead; /* The word at `position`, the next, and the one after that as it is stored */
    bool failed;
} Bits;

INLINE uint32_t stored_word(const Bits *bits, uint32_t index) {
    return bits->words[index < bits->end / 32 ? index : bits->end / 32];
}

INLINE void seek_bits(Bits *bits, uint32_t position) {
    bits->position = position;
    bits->high = big_endian(stored_word(bits, position / 32));
    bits->low = big_endian(stored_word(bits, position / 32 + 1));
    bits->ahead = stored_word(bits, position / 32 + 2);
}

/* `bytes` is aligned to a word. */
INLINE Bits bits_of(const uint8_t *bytes, const Frame *frame) {
    Bits bits;
    bits.words = (const uint32_t *)bytes + frame->start / 4;
    bits.end = 8 * (frame->start % 4 + frame->bytes);
    bits.failed = false;
    seek_bits(&bits, 8 * (frame->start % 4));
    return bits;
}

INLINE uint32_t peek_bits(const Bits *bits) {
    return ((uint64_t)bits->high << 32 | bits->low) << bits->position % 32 >> 32;
}

/* At most 32. */
INLINE void skip_bits(Bits *bits, int count) {
    bool crosses = bits->position % 32 + count >= 32;
    bits->position += count;
    if (crosses) {
        bits->high = bits->low, bits->low = big_endian(bits->ahead);
        bits->ahead = stored_word(bits, bits->position / 32 + 2);
    }
}

/* At most 32. */
INLINE uint32_t read_bits(Bits *bits, int count) {
    uint32_t value = (uint64_t)peek_bits(bits) >> (32 - count);
    skip_bits(bits, count);
    return value;
}

/* Whether the frame was sound, and only the zeros that fill its last byte are left. */
INLINE bool is_finished(Bits *bits) {
    uint32_t left = bits->end - bits->position;
    return !bits->failed && left < 8 && !read_bits(bits, left);
}

/* At most 33, which the difference of two 32-bit channels takes. */
INLINE int64_t read_signed(Bits *bits, int count) {
    if (!count) return 0;
    int64_t sign = read_bits(bits, 1);
    return read_bits(bits, count - 1) - (sign << (count - 1));
}

INLINE uint32_t read_unary(Bits *bits) {
    for (uint32_t count = 0; bits->position < bits->end; count += 32) {
        int zeros = leading_zeros(peek_bits(bits));
        skip_bits(bits, zeros < 32 ? zeros + 1 : 32);
        if (zeros < 32) return count + zeros;
    }
    bits->failed = true;
    return 0;
}

/* Every type of subframe is read as a linear predictor and a residual, so that a GPU's threads keep in step. A
 * constant repeats its first sample with a residual of no bits, and verbatim samples are a residual and no more. */
typedef struct {
    int depth, wasted; /* The bits of a sample that are coded, and the zeros that follow them */
    int order, shift;
    int left;                          /* Values left in the residual's current partition */
    int rice, width;                   /* That partition's Rice parameter; or -1, and the bits of each plain value */
    int parameter_bits, partition_size;
} Subframe;

/* Apart from Subframe, which can then stay in registers. */
typedef struct {
    int64_t warm_up[MAX_ORDER];
    int32_t coefficients[MAX_ORDER]; /* The first is that of the latest sample. */
} Predictor;

INLINE void start_partition(Bits *bits, Subframe *subframe) {
    subframe->left = subframe->partition_size;
    subframe->rice = read_bits(bits, subframe->parameter_bits);
    if (subframe->rice == (1 << subframe->parameter_bits) - 1)
        subframe->rice = -1, subframe->width = read_bits(bits, 5);
}

INLINE bool start_residual(Bits *bits, Subframe *subframe, int size) {
    int method = read_bits(bits, 2), partition_order = read_bits(bits, 4);
    subframe->parameter_bits = 4 + method, subframe->partition_size = size >> partition_order;
    if (method > 1 || size % (1 << partition_order) || subframe->partition_size < subframe->order) return false;
    start_partition(bits, subframe);
    subframe->left -= subframe->order;
    return true;
}

/* Reads all that comes before the residual's values. Returns false if it breaks the format's rules. */
INLINE bool start_subframe(Bits *bits, const Frame *frame, int channel, Subframe *subframe, Predictor *predictor) {
    int type = read_bits(bits, 7); /* With the bit before it, which must be 0 */
    bool is_constant = type == 0, is_verbatim = type == 1, is_fixed = type >= 8 && type <= 12, is_lpc = type / 32 == 1;
    bool is_side = frame->coding != INDEPENDENT && channel == (frame->coding != SIDE_RIGHT);
    subframe->wasted = read_bits(bits, 1) ? read_unary(bits) + 1 : 0;
    subframe->depth = frame->depth + is_side - subframe->wasted;
    subframe->order = is_lpc ? type - 31 : is_fixed ? type - 8 : is_constant;
    subframe->shift = subframe->parameter_bits = subframe->partition_size = 0;
    subframe->left = frame->size, subframe->rice = -1, subframe->width = is_verbatim ? subframe->depth : 0;
    if (subframe->depth < 1 || !(is_constant || is_verbatim || is_fixed || is_lpc)) return false;

    int order = subframe->order;
    for (int i = 0; i < order; i++) predictor->warm_up[i] = read_signed(bits, subframe->depth);
    for (int i = order; i < MAX_ORDER; i++) predictor->coefficients[i] = 0;
    if (is_lpc) {
        int precision = read_bits(bits, 4) + 1;
        subframe->shift = read_bits(bits, 5);
        if (precision > 15 || subframe->shift > 15) return false;
        for (int i = 0; i < order; i++) predictor->coefficients[i] = read_signed(bits, precision);
    } else { /* Binomial coefficients with alternating signs */
        for (int i = 0, value = -1; i < order; i++) predictor->coefficients[i] = value = value * (i - order) / (i + 1);
    }
    return is_constant || is_verbatim || start_residual(bits, subframe, frame->size);
}

/* A Rice code holds 0, -1, 1, -2, ... as 0, 1, 2, 3, ... */
INLINE int32_t unfolded(uint32_t code) { return code >> 1 ^ -(code & 1); }

/* The bits of the Rice code that `window` starts with, or more than 32 if it does not hold all of them. */
INLINE int rice_length(uint32_t window, int rice) { return leading_zeros(window) + 1 + rice; }

/* The 1 that ends the zeros is shifted down with the low bits, and so counts as one of those zeros. */
INLINE uint32_t rice_value(uint32_t window, int rice, int length) {
    return (window >> ((32 - length) & 31)) + ((uint32_t)(length - rice - 2) << rice);
}

INLINE uint32_t read_rice(Bits *bits, int rice) {
    uint32_t window = peek_bits(bits);
    int length = rice_length(window, rice);
    if (length <= 32) {
        skip_bits(bits, length);
        return rice_value(window, rice, length);
    }
    uint64_t high = (uint64_t)read_unary(bits) << rice;
    bits->failed |= high >> 32 != 0;
    return high | read_bits(bits, rice);
}

INLINE int64_t next_residual(Bits *bits, Subframe *subframe) {
    if (!subframe->left) start_partition(bits, subframe);
    subframe->left--;
    return subframe->rice < 0 ? read_signed(bits, subframe->width) : unfolded(read_rice(bits, subframe->rice));
}

/* Each device has its own way to read a run of Rice codes and unfold them. */
DEVICE void read_codes(Bits *bits, int rice, int32_t *out, int count);

/* For decoding frames side by side: `count` values from sample `first` on, of at most 32 bits. They are the warm-up
 * samples, which the first stretch must hold, and then the residual. */
INLINE void read_stretch(Bits *bits, Subframe *subframe, const Predictor *predictor, int first, int count,
                         int32_t *out) {
    int at = 0;
    for (; !first && at < count && at < subframe->order; at++) out[at] = predictor->warm_up[at];
    while (at < count) {
        if (!subframe->left) start_partition(bits, subframe);
        int run = subframe->left < count - at ? subframe->left : count - at;
        if (subframe->rice >= 0) read_codes(bits, subframe->rice, out + at, run);
        else for (int i = 0; i < run; i++) out[at + i] = read_signed(bits, subframe->width);
        subframe->left -= run, at += run;
    }
}

/* Whatever the coding, the wanted channel, or the sum of all, is a sum over the subframes of
 * `whole * sample + half * (sample >> 1)`. So it is added up in the output, and no subframe has to be kept. */
typedef struct {
    signed char whole, half;
    uint8_t wasted, depth, divisor;
    bool is_first, is_last;
} Mix;

INLINE Mix mix_of(const Frame *frame, int channel, int wasted) {
    int wanted = frame->wanted, coding = frame->coding;
    Mix mix = {0};
    mix.wasted = wasted, mix.depth = frame->depth, mix.divisor = wanted == MEAN ? frame->channels : 1;
    mix.is_first = channel == 0, mix.is_last = channel + 1 == frame->channels;
    if (coding == INDEPENDENT) mix.whole = wanted == MEAN || wanted == channel;
    else if (channel == (coding == SIDE_RIGHT)) mix.whole = wanted == MEAN ? 2 : 1; /* Left, right or mid */
    else if (coding == LEFT_SIDE) mix.whole = -(wanted != 0);
    else mix.whole = wanted != 1, mix.half = coding == SIDE_RIGHT ? 0 : wanted == MEAN ? -2 : -1;
    return mix;
}

/* The output is int16 or float32 at Kaldi's scale. Floats are integers until the last subframe has been added. */
INLINE void mix_into(void *out, int64_t at, bool is_float, Mix mix, int64_t sample) {
    uint64_t value = (uint64_t)sample << mix.wasted;
    uint32_t share = mix.whole * (uint32_t)value + mix.half * (uint32_t)(value >> 1);
    if (!is_float) {
        uint16_t *sum = (uint16_t *)out + at;
        *sum = (mix.is_first ? 0 : *sum) + (share << (16 - mix.depth));
        return;
    }
    union { int32_t integer; float real; } sum;
    sum.integer = (mix.is_first ? 0 : ((uint32_t *)out)[at]) + share;
    if (mix.is_last) {
        float level = mix.divisor == 1 ? (float)sum.integer : (float)((double)sum.integer / mix.divisor);
        sum.real = level * (float)(1u << (32 - mix.depth)) * (1.0f / 65536);
    }
    ((uint32_t *)out)[at] = sum.integer;
}

/* With `is_usual`, the order is at most SUBSET_ORDER and a sample has at most 32 bits, so all fits in registers. */
INLINE void decode_subframe(Bits *bits, const Frame *frame, Subframe subframe, const Predictor *predictor, Mix mix,
                            void *out, bool is_float, bool is_usual) {
    int32_t coefficients[SUBSET_ORDER], latest[SUBSET_ORDER];
    int64_t ring[MAX_ORDER], half = (int64_t)1 << (subframe.depth - 1);
    uint64_t seen = 0; /* Every bit of the samples, once they are moved up to start at 0 */
    UNROLLED for (int j = 0; j < SUBSET_ORDER; j++) coefficients[j] = predictor->coefficients[j], latest[j] = 0;
    for (int i = 0; i < frame->size; i++) {
        int64_t sample;
        if (i < subframe.order) {
            sample = predictor->warm_up[i];
        } else {
            uint64_t sum = 0;
            if (is_usual) {
                UNROLLED for (int j = SUBSET_ORDER - 1; j >= 0; j--) sum += (int64_t)coefficients[j] * latest[j];
            } else {
                for (int j = 0; j < subframe.order; j++)
                    sum += (uint64_t)predictor->coefficients[j] * ring[(i - 1 - j) & (MAX_ORDER - 1)];
            }
            sample = (uint64_t)((int64_t)sum >> subframe.shift) + next_residual(bits, &subframe);
        }
        if (is_usual) {
            UNROLLED for (int j = SUBSET_ORDER - 1; j > 0; j--) latest[j] = latest[j - 1];
            latest[0] = sample;
        } else {
            ring[i & (MAX_ORDER - 1)] = sample;
        }
        seen |= (uint64_t)sample + half;
        if (i >= frame->from && i < frame->to) mix_into(out, frame->out + i, is_float, mix, sample);
    }
    bits->failed |= seen >> subframe.depth != 0;
}

/* Returns false if the frame breaks the format's rules. Its part of `out` then holds anything. */
INLINE bool decode_frame(const uint8_t *bytes, Frame frame, void *out, bool is_float) {
    Bits bits = bits_of(bytes, &frame);
    for (int channel = 0; channel < frame.channels; channel++) {
        Subframe subframe;
        Predictor predictor;
        if (!start_subframe(&bits, &frame, channel, &subframe, &predictor)) return false;
        Mix mix = mix_of(&frame, channel, subframe.wasted);
        if (subframe.order <= SUBSET_ORDER && subframe.depth <= 32)
            decode_subframe(&bits, &frame, subframe, &predictor, mix, out, is_float, true);
        else
            decode_subframe(&bits, &frame, subframe, &predictor, mix, out, is_float, false);
    }
    return is_finished(&bits);
}
