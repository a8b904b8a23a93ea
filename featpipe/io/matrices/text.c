/* Prints and parses numbers for text.py. Common ones take a fast, exact path, and the rest go to the C library. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

/* Every power of ten that a double holds exactly. */
static const double POWERS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

/* Prints as "%.7g" does, and returns the end. It may write up to 16 bytes. */
static char *print_number(char *text, float value) {
    const double size = fabs(value);
    if (!(size >= 1e-4 && size < 9999999)) {
        if (value != value) return (char *)memcpy(text, "nan", 3) + 3;
        if (value == 0 && !signbit(value)) return (char *)memcpy(text, "0", 1) + 1;
        const int length = snprintf(text, 16, "%.7g", value);
        char *comma = memchr(text, ',', length); /* The host program may have set a locale. */
        if (comma) *comma = '.';
        return text + length;
    }
    *text = '-';
    text += value < 0;
    /* 24 bits times at most 10^10 is exact, so adding 2^52 is the only rounding. */
    int decimals = 0;
    for (int power = 0; power < 10; power++) decimals += size * POWERS[power] < 1e6;
    uint32_t digits = size * POWERS[decimals] + 0x1p52 - 0x1p52;
    if (digits == 10000000) digits /= 10, decimals--;
    for (; decimals && digits % 10 == 0; digits /= 10) decimals--;
    char backwards[16];
    int count = 0;
    for (; digits || count <= decimals; digits /= 10) backwards[count++] = '0' + digits % 10;
    while (count--) {
        *text++ = backwards[count];
        if (count == decimals && count) *text++ = '.';
    }
    return text;
}

KERNEL(print_rows, const float *values; char *text; int64_t rows; int64_t columns;) {
    char *text = a->text;
    for (int64_t row = 0; row < a->rows; row++) {
        text = (char *)memcpy(text, "\n  ", 3) + 3;
        for (int64_t column = 0; column < a->columns; column++) {
            text = print_number(text, a->values[row * a->columns + column]);
            *text++ = ' ';
        }
    }
    return text - a->text;
}

INLINE int is_digit(char c) { return c >= '0' && c <= '9'; }
INLINE int ends_number(char c) { return c == ' ' || (c >= '\t' && c <= '\r') || c == ';' || !c; }

/* Returns the end of the number, or NULL. */
static const char *parse_number(const char *start, double *value) {
    const char *at = start + (*start == '-');
    uint64_t digits = 0;
    int64_t count = 0, decimals = 0;
    for (; is_digit(*at); count++) digits = 10 * digits + (*at++ - '0');
    if (*at == '.')
        for (at++; is_digit(*at); decimals++) digits = 10 * digits + (*at++ - '0');
    if (count + decimals > 0 && count + decimals <= 15 && ends_number(*at)) { /* One division of exact numbers. */
        *value = copysign(digits / POWERS[decimals], *start == '-' ? -1 : 1);
        return at;
    }
    char *end;
    *value = strtod(start, &end);
    const size_t length = end - start;
    return length && ends_number(*end) && strspn(start, "0123456789+-.eEinfa") >= length ? end : NULL;
}

/* `text` is whole rows, of which the last ends in a newline, and then a NUL. `columns` is 0 until a row has set it.
   Returns the count of numbers, or -1 at a fault. */
KERNEL(parse_rows, const char *text; int64_t size; double *values; int64_t *columns;) {
    const char *at = a->text, *end = at + a->size;
    for (int64_t count = 0, row_start = 0;; at++) {
        if (!ends_number(*at) && !(at = parse_number(at, a->values + count++))) return -1;
        if (!*at) return at == end ? count : -1;
        if ((*at == '\n' || *at == ';') && count > row_start) {
            if (*a->columns && *a->columns != count - row_start) return -1;
            *a->columns = count - row_start;
            row_start = count;
        }
    }
}
