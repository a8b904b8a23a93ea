/* The arithmetic of quantise.py in C. Each column is first copied out of the rows, so that vectors run down it. */
#include "quantise.h"

#include <stdlib.h>

#include "transpose.h"
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    GROUP = 16,   /* The columns of one cache line are copied together. */
    TOGETHER = 4, /* The quartiles of this many columns are searched in step, which hides each search's latency. */
    SHORT_LANES = 2 * LANES,
    BYTE_LANES = 4 * LANES,
};

/* Codes are held less half their range, since processors compare and narrow signed numbers best. */
typedef int16_t vshort __attribute__((vector_size(4 * LANES), may_alias));
typedef int8_t vbyte __attribute__((vector_size(4 * LANES), may_alias));
typedef uint8_t vwrapping __attribute__((vector_size(4 * LANES))); /* For sums that may wrap. */

/* `to_shorts` and `to_bytes` narrow two vectors into one, and `less` subtracts. All three clip what does not fit.
 * `pick` gives each lane one entry of a table of four, which `table` repeats across the vector. */
#if defined(__AVX512F__)
INLINE __m512i in_order(__m512i v) { return _mm512_permutexvar_epi64((__m512i){0, 2, 4, 6, 1, 3, 5, 7}, v); }
INLINE vshort to_shorts(vint a, vint b) { return (vshort)in_order(_mm512_packs_epi32((__m512i)a, (__m512i)b)); }
INLINE vbyte to_bytes(vshort a, vshort b) { return (vbyte)in_order(_mm512_packs_epi16((__m512i)a, (__m512i)b)); }
INLINE vshort less(vshort a, int16_t b) { return (vshort)_mm512_subs_epi16((__m512i)a, _mm512_set1_epi16(b)); }
INLINE vfloat pick(vfloat table, vint index) { return _mm512_permutevar_ps(table, (__m512i)index); }
#elif defined(__AVX2__)
INLINE __m256i in_order(__m256i v) { return _mm256_permute4x64_epi64(v, 0xd8); }
INLINE vshort to_shorts(vint a, vint b) { return (vshort)in_order(_mm256_packs_epi32((__m256i)a, (__m256i)b)); }
INLINE vbyte to_bytes(vshort a, vshort b) { return (vbyte)in_order(_mm256_packs_epi16((__m256i)a, (__m256i)b)); }
INLINE vshort less(vshort a, int16_t b) { return (vshort)_mm256_subs_epi16((__m256i)a, _mm256_set1_epi16(b)); }
INLINE vfloat pick(vfloat table, vint index) { return _mm256_permutevar_ps(table, (__m256i)index); }
#else
#if defined(__SSE2__)
INLINE vshort to_shorts(vint a, vint b) { return (vshort)_mm_packs_epi32((__m128i)a, (__m128i)b); }
INLINE vbyte to_bytes(vshort a, vshort b) { return (vbyte)_mm_packs_epi16((__m128i)a, (__m128i)b); }
INLINE vshort less(vshort a, int16_t b) { return (vshort)_mm_subs_epi16((__m128i)a, _mm_set1_epi16(b)); }
#else
INLINE int clipped(int x, int top) { return x > top ? top : x < -top - 1 ? -top - 1 : x; }
INLINE vshort to_shorts(vint a, vint b) {
    vshort both = {0};
    for (int i = 0; i < LANES; i++) both[i] = clipped(a[i], INT16_MAX), both[LANES + i] = clipped(b[i], INT16_MAX);
    return both;
}
INLINE vbyte to_bytes(vshort a, vshort b) {
    vbyte both = {0};
    for (int i = 0; i < SHORT_LANES; i++)
        both[i] = clipped(a[i], INT8_MAX), both[SHORT_LANES + i] = clipped(b[i], INT8_MAX);
    return both;
}
INLINE vshort less(vshort a, int16_t b) {
    for (int i = 0; i < SHORT_LANES; i++) a[i] = clipped(a[i] - b, INT16_MAX);
    return a;
}
#endif
INLINE vfloat pick(vfloat table, vint index) {
    return choose(index == 0, splat(table[0]), choose(index == 1, splat(table[1]), splat(table[2])));
}
#endif

INLINE vbyte narrowed(const vint x[4]) { return to_bytes(to_shorts(x[0], x[1]), to_shorts(x[2], x[3])); }

/* Stores the first `count` codes, or all if there are fewer. */
INLINE void store_bytes(uint8_t *out, vbyte codes, int64_t count) {
    const vbyte bytes = codes ^ INT8_MIN;
    if (count >= BYTE_LANES) memcpy(out, &bytes, BYTE_LANES);
    else memcpy(out, &bytes, count);
}

/* Each step is written for four vectors at once. Their chains are long, and the processor overlaps them only so far. */
#define EACH(i) UNROLLED for (int i = 0; i < 4; i++)

/* The codes from 0 to `top` of four vectors, less half their range. Kaldi adds 0.499 in double and truncates. A sum in
 * float would round, so this looks at the fraction instead. */
INLINE void even_codes(const float *values, float least, float span, int top, bool clip, vint codes[4]) {
    vfloat x[4];
    EACH(i) x[i] = (load(values + i * LANES) - least) / span;
    if (clip) EACH(i) x[i] = vmin(vmax(x[i], splat(0)), splat(1));
    EACH(i) x[i] *= (float)top;
    EACH(i) codes[i] = __builtin_convertvector(x[i], vint);
    EACH(i) x[i] -= __builtin_convertvector(codes[i], vfloat);
    EACH(i) codes[i] = codes[i] - (top + 1) / 2 - (x[i] > splat(0.501f));
}

static void compress_even(const float *values, int64_t count, bool wide, float least, float span, uint8_t *out) {
    for (int64_t at = 0; at < count; at += BYTE_LANES) {
        const int64_t left = min64(count - at, BYTE_LANES);
        float tail[BYTE_LANES];
        const float *x = left == BYTE_LANES ? values + at : memcpy(memset(tail, 0, sizeof tail), values + at, 4 * left);
        vint codes[4];
        even_codes(x, least, span, wide ? 65535 : 255, true, codes);
        if (wide) {
            const vshort shorts[2] = {to_shorts(codes[0], codes[1]) ^ INT16_MIN,
                                      to_shorts(codes[2], codes[3]) ^ INT16_MIN};
            if (left == BYTE_LANES) memcpy(out + 2 * at, shorts, sizeof shorts);
            else memcpy(out + 2 * at, shorts, 2 * left);
        } else store_bytes(out + at, narrowed(codes), left);
    }
}

/* Counts, in each of two lists, the bytes that lie below its bound. */
INLINE void count_below(vbyte *const lists[2], int64_t vectors, const int bounds[2], int64_t below[2]) {
    const vbyte first = (vbyte){0} + (int8_t)bounds[0], second = (vbyte){0} + (int8_t)bounds[1];
    below[0] = below[1] = 0;
    for (int64_t start = 0; start < vectors; start += 63) { /* Four lanes' counts must add up within a byte. */
        vbyte counts[2] = {{0}};
#pragma GCC unroll 2
        for (int64_t i = start; i < min64(vectors, start + 63); i++)
            counts[0] -= lists[0][i] < first, counts[1] -= lists[1][i] < second;
        const vuint pairs = (vuint)counts[0] * 0x01010101 >> 24 | (vuint)counts[1] * 0x01010101 >> 24 << 12;
        const int both = sum_lanes(__builtin_convertvector((vint)pairs, vfloat)); /* Exact, as it is below 2^24. */
        below[0] += both & 0xfff, below[1] += both >> 12;
    }
}

/* Finds quartiles among bytes, a bit at a time, by counting. Unlike a sort, that never branches on the data. Column c
 * has its lower quartile in lists[2 * c], and its upper one in the next. */
static void find_quartiles(vbyte *const lists[], int columns, int64_t vectors, int64_t rows, int found[]) {
    const int64_t ranks[2] = {quartile_rank(rows, 0), quartile_rank(rows, 1)};
    for (int s = 0; s < 2 * columns; s++) found[s] = INT8_MIN;
    for (int bit = 128; bit; bit >>= 1)
        for (int s = 0; s < 2 * columns; s += 2) {
            int64_t below[2];
            count_below(lists + s, vectors, (int[]){found[s] + bit, found[s + 1] + bit}, below);
            for (int k = 0; k < 2; k++) found[s + k] += bit & -(below[k] <= ranks[k]);
        }
}

/* The 16-bit codes of a column, and its first and last marks. The spare places get a code that is below no other. */
static void column_shorts(const float *column, int64_t rows, int64_t vectors, float least, float span, vshort *shorts,
                          int marks[4]) {
    for (int64_t i = 0; i < vectors; i++) {
        vint four[4];
        even_codes(column + i * BYTE_LANES, least, span, 65535, false, four);
        shorts[2 * i] = to_shorts(four[0], four[1]), shorts[2 * i + 1] = to_shorts(four[2], four[3]);
    }
    int16_t *codes = (int16_t *)shorts, lowest = INT16_MAX, highest = INT16_MIN;
    for (int64_t i = 0; i < vectors * BYTE_LANES; i++) {
        lowest = codes[i] < lowest ? codes[i] : lowest;
        highest = codes[i] > highest ? codes[i] : highest;
    }
    marks[0] = lowest + 32768, marks[3] = highest + 32768;
    for (int64_t i = rows; i < vectors * BYTE_LANES; i++) codes[i] = INT16_MAX;
}

/* The marks of up to TOGETHER columns. A vector holds twice as many bytes as shorts, so a quartile's high byte is found
 * first, and then its low byte, among codes that are clipped to those with that high byte. `scratch` has room for
 * 4 * TOGETHER * vectors. */
static void find_marks(const float *columns, int64_t stride, int count, int64_t rows, int64_t vectors, float least,
                       float span, vbyte *scratch, int marks[][4]) {
    vshort *shorts[TOGETHER];
    vbyte *lists[2 * TOGETHER];
    int high[2 * TOGETHER], low[2 * TOGETHER];
    for (int c = 0; c < count; c++) {
        vshort *codes = shorts[c] = (vshort *)scratch + 4 * c * vectors;
        vbyte *list = lists[2 * c] = lists[2 * c + 1] = (vbyte *)codes + 2 * vectors;
        column_shorts(columns + c * stride, rows, vectors, least, span, codes, marks[c]);
        for (int64_t i = 0; i < vectors; i++) list[i] = to_bytes(codes[2 * i] >> 8, codes[2 * i + 1] >> 8);
    }
    find_quartiles(lists, count, vectors, rows, high);
    for (int s = 0; s < 2 * count; s++) {
        const vshort *codes = shorts[s / 2];
        vbyte *list = lists[s] += s % 2 * vectors;
        const int16_t centre = high[s] * 256 + 128;
        for (int64_t i = 0; i < vectors; i++)
            list[i] = to_bytes(less(codes[2 * i], centre), less(codes[2 * i + 1], centre));
    }
    find_quartiles(lists, count, vectors, rows, low);
    for (int s = 0; s < 2 * count; s++) marks[s / 2][1 + s % 2] = (high[s] + 128) * 256 + low[s] + 128;
    for (int c = 0; c < count; c++) spread_marks(marks[c], rows);
}

INLINE vbyte by_interval(vbyte interval, int8_t first, int8_t second, int8_t third) {
    return first ^ ((interval > 0) & (int8_t)(first ^ second)) ^ ((interval > 1) & (int8_t)(second ^ third));
}

/* Turns a column into its 8-bit codes, in two short loops rather than one long one. The first overwrites the column
 * with each value's place in its interval, and leaves the interval's number in `intervals`. */
static void column_bytes(float *column, int64_t rows, const int marks[4], float least, float span, vbyte *intervals,
                         uint8_t *out) {
    float levels[4], tables[3][LANES];
    for (int k = 0; k < 4; k++) levels[k] = level(marks[k], least, span);
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        const int k = lane % 4 % 3;
        tables[0][lane] = levels[k], tables[1][lane] = levels[k + 1] - levels[k];
        tables[2][lane] = steps_in(k);
    }
    const vfloat lows = load(tables[0]), widths = load(tables[1]), steps = load(tables[2]);
    const vfloat lower = splat(levels[1]), upper = splat(levels[2]);
    for (int64_t at = 0; at < rows; at += BYTE_LANES) {
        vfloat x[4];
        vint interval[4];
        EACH(i) x[i] = load(column + at + i * LANES), interval[i] = 2 + (x[i] < lower) + (x[i] < upper);
        EACH(i) x[i] = (x[i] - pick(lows, interval[i])) / pick(widths, interval[i]);
        EACH(i) store(column + at + i * LANES, x[i] * pick(steps, interval[i]));
        intervals[at / BYTE_LANES] = narrowed(interval);
    }
    for (int64_t at = 0; at < rows; at += BYTE_LANES) {
        vfloat x[4];
        vint places[4];
        EACH(i) x[i] = load(column + at + i * LANES);
        EACH(i) x[i] = choose(x[i] < 0x1p31f, vmax(x[i], splat(0)), splat(0)); /* Two marks can round to one float. */
        /* With the float just below a half, the sum truncates as an exact sum with a half would. */
        EACH(i) places[i] = __builtin_convertvector(x[i] + 0x1.fffffep-2f, vint) - 128;
        const vbyte interval = intervals[at / BYTE_LANES], place = narrowed(places);
        const vbyte first = by_interval(interval, knot(0), knot(1), (int8_t)knot(2));
        const vbyte most = by_interval(interval, steps_in(0) - 128, steps_in(1) - 128, steps_in(2) - 128);
        const vbyte over = place > most; /* `place` and `most` are held less 128, and so is the sum with `first`. */
        store_bytes(out + at, (vbyte)((vwrapping)first + (vwrapping)((over & most) | (~over & place))), rows - at);
    }
}

/* Copies `width` columns, each to its own `padded` places, `stride` apart. The spare places repeat the first row. */
static void copy_columns(const float *from, int64_t rows, int64_t columns, int64_t width, float *to, int64_t padded,
                         int64_t stride) {
    for (int64_t top = 0; top < padded; top += LANES) {
        const float *lanes[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = from + (top + lane < rows ? top + lane : 0) * columns;
        int64_t c = 0;
        for (vfloat turned[4]; c + 4 <= width; c += 4) {
            vfloat quads[4];
            UNROLLED for (int i = 0; i < 4; i++) quads[i] = load_quads(lanes + i, c);
            transpose_quads(quads, turned);
            UNROLLED for (int i = 0; i < 4; i++) store(to + (c + i) * stride + top, turned[i]);
        }
        for (; c < width; c++)
            for (int lane = 0; lane < LANES; lane++) to[c * stride + top + lane] = lanes[lane][c];
    }
}

static bool compress_columns(const float *values, int64_t rows, int64_t columns, float least, float span,
                             uint8_t *marks_out, uint8_t *codes_out) {
    const int64_t vectors = (rows + BYTE_LANES - 1) / BYTE_LANES, padded = vectors * BYTE_LANES;
    const int64_t stride = padded | 16; /* An odd number of cache lines keeps the columns in different sets. */
    const int64_t copied = min64(GROUP, columns) * stride;
    float *group = allocate_vectors(vectors_for(copied) + 4 * min64(TOGETHER, columns) * vectors);
    if (!group) return false;
    vbyte *scratch = (vbyte *)(group + copied);
    for (int64_t left = 0; left < columns; left += TOGETHER) {
        if (left % GROUP == 0)
            copy_columns(values + left, rows, columns, min64(GROUP, columns - left), group, padded, stride);
        float *first = group + left % GROUP * stride;
        const int count = min64(TOGETHER, columns - left);
        int marks[TOGETHER][4];
        find_marks(first, stride, count, rows, vectors, least, span, scratch, marks);
        for (int c = 0; c < count; c++) {
            const uint16_t stored[4] = {marks[c][0], marks[c][1], marks[c][2], marks[c][3]};
            memcpy(marks_out + MARK_BYTES * (left + c), stored, MARK_BYTES);
            column_bytes(first + c * stride, rows, marks[c], least, span, scratch, codes_out + (left + c) * rows);
        }
    }
    free(group);
    return true;
}

/* A table of its 256 values is made for each column of a group, and rows are then written a cache line at a time. */
static void expand_columns(const uint8_t *all_marks, const uint8_t *all_codes, int64_t rows, int64_t columns,
                           float least, float span, float *values) {
    float tables[GROUP][256];
    for (int64_t left = 0; left < columns; left += GROUP) {
        const int64_t width = min64(GROUP, columns - left);
        for (int64_t c = 0; c < width; c++) {
            uint16_t marks[4];
            memcpy(marks, all_marks + MARK_BYTES * (left + c), MARK_BYTES);
            UNROLLED for (int k = 2; k >= 0; k--) { /* A code at a mark belongs to the interval below. */
                const float low = level(marks[k], least, span), high = level(marks[k + 1], least, span);
                for (int code = knot(k); code <= knot(k + 1); code++) tables[c][code] = between(low, high, k, code);
            }
        }
        for (int64_t top = 0; top < rows; top += 64)
            for (int64_t c = 0; c < width; c++) {
                const uint8_t *codes = all_codes + (left + c) * rows;
                float *out = values + left + c;
#pragma GCC unroll 4
                for (int64_t row = top; row < min64(rows, top + 64); row++) out[row * columns] = tables[c][codes[row]];
            }
    }
}

void find_extremes(Matrix *matrix, int64_t columns, const float *values) {
    int32_t lowest = INT32_MAX, highest = INT32_MIN;
    for (int64_t i = 0; i < matrix->rows * columns; i++) {
        int32_t bits;
        memcpy(&bits, values + i, sizeof bits);
        bits = ordered(bits);
        lowest = bits < lowest ? bits : lowest;
        highest = bits > highest ? bits : highest;
    }
    matrix->lowest = lowest, matrix->highest = highest;
}

bool compress_body(const Matrix *m, int64_t columns, const float *values, uint8_t *body) {
    if (m->form == CM)
        return compress_columns(values, m->rows, columns, m->least, m->span, body, body + MARK_BYTES * columns);
    compress_even(values, m->rows * columns, m->form == CM2, m->least, m->span, body);
    return true;
}

void expand_body(const Matrix *m, int64_t columns, const uint8_t *body, float *values) {
    const int64_t count = m->rows * columns;
    const float least = m->least, step = even_step(m->form, m->span);
    if (m->form == CM) expand_columns(body, body + MARK_BYTES * columns, m->rows, columns, least, m->span, values);
    else if (m->form == CM3)
        for (int64_t i = 0; i < count; i++) values[i] = least + body[i] * step;
    else
        for (int64_t i = 0; i < count; i++) values[i] = least + (body[2 * i] | body[2 * i + 1] << 8) * step;
}

KERNEL(quantise_even, const float *values; void *codes; int64_t count; int64_t width; double least; double span;) {
    compress_even(a->values, a->count, a->width == 2, a->least, a->span, a->codes);
    return 0;
}

KERNEL(quantise_columns, const float *values; void *marks; uint8_t *codes; int64_t rows; int64_t columns; double least;
       double span;) {
    const bool is_done = compress_columns(a->values, a->rows, a->columns, a->least, a->span, a->marks, a->codes);
    return is_done ? 0 : KERNEL_NO_MEMORY;
}

KERNEL(restore_columns, const void *marks; const uint8_t *codes; float *out; int64_t rows; int64_t columns;
       double least; double span;) {
    expand_columns(a->marks, a->codes, a->rows, a->columns, a->least, a->span, a->out);
    return 0;
}
