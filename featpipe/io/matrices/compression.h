/* The scalar arithmetic of Kaldi's compression, for C and CUDA alike. `compressed.py` describes the forms. The includer
 * defines INLINE and `Real`, a float whose operations keep subnormal numbers. */
#pragma once

/* How a matrix is stored. `compressed.py` has the same numbers. */
enum { ABSENT, FM, CM, CM2, CM3, DM };
enum { MARK_BYTES = 8 }; /* For each column of CM. */

/* One matrix of a batch. All have the same number of columns. */
typedef struct {
    int64_t form, rows;
    int64_t first;           /* The place of its first value among the batch's packed floats. */
    int64_t body;            /* The byte at which what follows its header starts. */
    int32_t lowest, highest; /* Its extreme values, in `ordered` form. */
    Real least, span;        /* As in its header. The span is 0 until it is known. */
} Matrix;

INLINE int64_t body_bytes(int64_t form, int64_t rows, int64_t columns) {
    const int value_bytes = form == DM ? 8 : form == FM ? 4 : form == CM2 ? 2 : 1;
    return rows * columns * value_bytes + (form == CM ? MARK_BYTES * columns : 0);
}

/* Turns the bits of a float into an integer that sorts as it does, and back. NaNs lie beyond the infinities. */
INLINE int32_t ordered(int32_t bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

INLINE Real value_of(int32_t ordered_bits) {
    union { int32_t bits; float value; } number = {ordered(ordered_bits)};
    return number.value;
}

/* Sets the range from the extremes, unless the method has fixed it. Returns whether the matrix can be compressed. */
INLINE bool settle_range(Matrix *matrix) {
    const double largest = 3.4028234663852886e38;
    Real lowest = value_of(matrix->lowest), highest = value_of(matrix->highest);
    if (!((double)highest - (double)lowest <= largest)) return false;
    if (0.0f < matrix->span) return true;
    if (!(lowest < highest)) {
        const double only = (double)lowest, above = only + (1 + (only < 0 ? -only : only));
        highest = (Real)(above < largest ? above : largest);
    }
    matrix->least = lowest;
    matrix->span = lowest < highest ? highest - lowest : (Real)1.0f;
    return true;
}

/* The place in a sorted column of its lower (0) or upper (1) quartile. */
INLINE int64_t quartile_rank(int64_t rows, int upper) {
    return rows > 4 ? (1 + 2 * upper) * (rows / 4) : min64(1 + upper, rows - 1);
}

/* Makes a column's four marks rise strictly, with room for those above. A column of under four rows lacks the last. */
INLINE void spread_marks(int marks[4], int64_t rows) {
    for (int k = 0; k < 4; k++) marks[k] = min64(max64(k < rows ? marks[k] : 0, k ? marks[k - 1] + 1 : 0), 65532 + k);
}

/* The 8-bit code at mark k: 0, 64, 192 or 255. The interval above it has `steps_in` steps. */
INLINE int knot(int k) { return 0xffc04000u >> 8 * k & 255; }
INLINE int steps_in(int k) { return knot(k + 1) - knot(k); }

/* The value that a mark stands for. */
INLINE Real level(int mark, Real least, Real span) { return least + span * (float)(1.0 / 65535) * (float)mark; }

/* The value of a code of CM that lies between `low` and `high`, which are the levels of the marks k and k + 1. */
INLINE Real between(Real low, Real high, int k, int code) {
    const double share = k == 0 ? 1.0 / 64 : k == 1 ? 1.0 / 128 : 1.0 / 63;
    return (Real)((double)low + (double)((high - low) * (float)(code - knot(k))) * share);
}

/* The distance between the values of two neighbouring codes of CM2 or CM3. */
INLINE Real even_step(int64_t form, Real span) {
    return (Real)((double)span * (form == CM2 ? 1.0 / 65535 : 1.0 / 255));
}
