/* The twins of quantise.py. Vectors run down a column, which is first copied out of the rows. */
#include <stdlib.h>

#include "transpose.h"

#define GROUP 16 /* The columns of one cache line are copied together. */
#define BIAS 32768 /* Taken off 16-bit codes while they are compared, which only signed shorts do well. */

typedef uint8_t vbyte __attribute__((vector_size(LANES)));
typedef int16_t vhalf __attribute__((vector_size(2 * LANES)));
typedef int16_t vshort __attribute__((vector_size(4 * LANES)));
#define SHORT_LANES (2 * LANES)

static const int KNOTS[4] = {0, 64, 192, 255};

/* x >= 0, rounded up if its fraction is above `threshold`. Exact, unlike a sum in float. */
INLINE vint rounded(vfloat x, float threshold) {
    vint whole = __builtin_convertvector(x, vint);
    return whole - (x - __builtin_convertvector(whole, vfloat) > splat(threshold));
}

INLINE vint even_codes(vfloat x, float least, float span, float top) {
    return rounded(vmin(vmax((x - least) / span, splat(0)), splat(1)) * top, 0.501f);
}

INLINE float level(uint16_t mark, float least, float span) { return least + span * (float)(1.0 / 65535) * mark; }

INLINE void store_codes(char *codes, vint found, int64_t count, int64_t width) {
    vhalf halves = __builtin_convertvector(found, vhalf);
    vbyte bytes = __builtin_convertvector(halves, vbyte);
    if (width == 1) memcpy(codes, &bytes, count);
    else memcpy(codes, &halves, 2 * count);
}

KERNEL(quantise_even, const float *values; char *codes; int64_t count; int64_t width; double least; double span;) {
    const float least = a->least, span = a->span, top = a->width == 1 ? 255 : 65535;
    const int64_t width = a->width, tail = a->count % LANES, body = a->count - tail;
    for (int64_t i = 0; i < body; i += LANES)
        store_codes(a->codes + i * width, even_codes(load(a->values + i), least, span, top), LANES, width);
    store_codes(a->codes + body * width, even_codes(load_first(a->values + body, tail), least, span, top), tail, width);
    return 0;
}

/* How many of `count` codes (whole vectors) lie below each of two bounds. */
INLINE void count_below(const int16_t *codes, int64_t count, const int bounds[2], int64_t below[2]) {
    const vshort first = (vshort){0} + (int16_t)(bounds[0] - BIAS), second = (vshort){0} + (int16_t)(bounds[1] - BIAS);
    below[0] = below[1] = 0;
    for (int64_t start = 0; start < count; start += 16384) { /* So that a sum fits a short. */
        vshort counts[2] = {{0}};
#pragma GCC unroll 4
        for (int64_t i = start; i < min64(count, start + 16384); i += SHORT_LANES) {
            vshort x;
            memcpy(&x, codes + i, sizeof x);
            counts[0] -= x < first, counts[1] -= x < second;
        }
        for (int k = 0; k < 2; k++) {
            int32_t pairs = 0;
            for (int lane = 0; lane < LANES; lane++) pairs += ((vint)counts[k])[lane];
            below[k] += (pairs & 0xffff) + (pairs >> 16);
        }
    }
}

/* The quartiles are found among the 16-bit codes, bit by bit, by counting: unlike a sort, that never branches on the
 * data. `column` and `scratch` have `padded` places, and the column's spare ones repeat its first value. */
static void find_marks(const float *column, int16_t *scratch, int64_t rows, int64_t padded, float least, float span,
                       uint16_t *marks) {
    vfloat lows = splat(column[0]), highs = lows;
    for (int64_t i = 0; i < padded; i += LANES) {
        const vfloat x = load(column + i);
        lows = vmin(lows, x), highs = vmax(highs, x);
        store_codes((char *)(scratch + i), even_codes(x, least, span, 65535) - BIAS, LANES, 2);
    }
    for (int64_t i = rows; i < padded; i++) scratch[i] = INT16_MAX;
    const vint low_codes = even_codes(lows, least, span, 65535), high_codes = even_codes(highs, least, span, 65535);
    int found[4] = {65535, 0, 0, 0};
    for (int lane = 0; lane < LANES; lane++)
        found[0] = min64(found[0], low_codes[lane]), found[3] = max64(found[3], high_codes[lane]);
    const int64_t ranks[2] = {rows > 4 ? rows / 4 : 1, rows > 4 ? 3 * (rows / 4) : 2};
    for (int bit = 1 << 15; bit; bit >>= 1) {
        int64_t below[2];
        count_below(scratch, padded, (int[]){found[1] + bit, found[2] + bit}, below);
        for (int k = 0; k < 2; k++) found[k + 1] += bit & -(below[k] <= ranks[k]);
    }
    for (int k = 0; k < 4; k++)
        marks[k] = min64(max64(k < rows ? found[k] : 0, k ? marks[k - 1] + 1 : 0), 65532 + k);
}

INLINE vint column_codes(vfloat x, const float levels[4]) {
    vfloat low = splat(levels[2]), high = splat(levels[3]), steps = splat(KNOTS[3] - KNOTS[2]), first = splat(KNOTS[2]);
    for (int k = 1; k >= 0; k--) {
        vint inside = x < levels[k + 1];
        low = choose(inside, splat(levels[k]), low);
        high = choose(inside, splat(levels[k + 1]), high);
        steps = choose(inside, splat(KNOTS[k + 1] - KNOTS[k]), steps);
        first = choose(inside, splat(KNOTS[k]), first);
    }
    vfloat place = (x - low) / (high - low) * steps;
    place = choose(place < 0x1p31f, place, splat(0)); /* Two marks can round to one float. */
    return __builtin_convertvector(first, vint) + rounded(vmin(vmax(place, splat(0)), steps), 0x1.fffffep-2f);
}

/* `width` columns, each to its own `padded` places, `stride` apart. */
static void copy_columns(const float *from, int64_t rows, int64_t columns, int64_t width, float *to, int64_t padded,
                         int64_t stride) {
    for (int64_t top = 0; top < padded; top += LANES) {
        const float *lanes[LANES];
        for (int lane = 0; lane < LANES; lane++) lanes[lane] = from + (top + lane < rows ? top + lane : 0) * columns;
        vfloat turned[GROUP];
        load_columns(lanes, width, turned);
        for (int64_t c = 0; c < width; c++) store(to + c * stride + top, turned[c]);
    }
}

KERNEL(quantise_columns, const float *values; uint16_t *marks; uint8_t *codes; int64_t rows; int64_t columns;
       double least; double span;) {
    const int64_t rows = a->rows, columns = a->columns, padded = (rows + SHORT_LANES - 1) / SHORT_LANES * SHORT_LANES;
    const int64_t stride = padded | 16; /* An odd number of cache lines keeps the columns in different sets. */
    const int64_t most = min64(GROUP, columns), tail = rows % LANES, body = rows - tail;
    float *group = (float *)allocate_vectors(vectors_for((most + 1) * stride));
    if (!group) return KERNEL_NO_MEMORY;
    for (int64_t left = 0; left < columns; left += GROUP) {
        const int64_t width = min64(GROUP, columns - left);
        copy_columns(a->values + left, rows, columns, width, group, padded, stride);
        for (int64_t c = 0; c < width; c++) {
            const float *column = group + c * stride;
            uint16_t *marks = a->marks + 4 * (left + c);
            char *codes = (char *)a->codes + (left + c) * rows;
            find_marks(column, (int16_t *)(group + most * stride), rows, padded, a->least, a->span, marks);
            float levels[4];
            for (int k = 0; k < 4; k++) levels[k] = level(marks[k], a->least, a->span);
            for (int64_t i = 0; i < body; i += LANES)
                store_codes(codes + i, column_codes(load(column + i), levels), LANES, 1);
            if (tail) store_codes(codes + body, column_codes(load(column + body), levels), tail, 1);
        }
    }
    free(group);
    return 0;
}

/* A table of its 256 values is made for each column of a group, and rows are then written a cache line at a time. */
KERNEL(expand_columns, const uint16_t *marks; const uint8_t *codes; float *out; int64_t rows; int64_t columns;
       double least; double span;) {
    const int64_t rows = a->rows, columns = a->columns;
    float tables[GROUP][256];
    for (int64_t left = 0; left < columns; left += GROUP) {
        const int64_t width = min64(GROUP, columns - left);
        for (int64_t c = 0; c < width; c++)
            for (int k = 0; k < 3; k++) {
                const uint16_t *marks = a->marks + 4 * (left + c) + k;
                const float low = level(marks[0], a->least, a->span), rise = level(marks[1], a->least, a->span) - low;
                const double share = 1.0 / (KNOTS[k + 1] - KNOTS[k]);
                for (int step = k > 0; step <= KNOTS[k + 1] - KNOTS[k]; step++)
                    tables[c][KNOTS[k] + step] = low + rise * step * share;
            }
        for (int64_t top = 0; top < rows; top += 64)
            for (int64_t c = 0; c < width; c++) {
                const uint8_t *codes = a->codes + (left + c) * rows;
                float *out = a->out + left + c;
#pragma GCC unroll 4
                for (int64_t row = top; row < min64(rows, top + 64); row++) out[row * columns] = tables[c][codes[row]];
            }
    }
    return 0;
}
