/* The header of a binary matrix, read and written in C. It accepts only what `matrix.py` accepts. */
#pragma once

#include <string.h>

#include "quantise.h"

enum { PLAIN_HEADER_BYTES = 15, MAX_HEADER_BYTES = 22 };
enum { CUT_OFF = -1, UNKNOWN = 0 }; /* What a parser returns in place of a header's length. */

/* How each form starts. The shape follows in a plain one, and the range and then the shape in a compressed one. */
static const char TOKENS[][7] = {
    [FM] = "\0BFM ", [CM] = "\0BCM ", [CM2] = "\0BCM2 ", [CM3] = "\0BCM3 ", [DM] = "\0BDM ",
};

INLINE bool is_plain(int64_t form) { return form == FM || form == DM; }
INLINE int token_bytes(int64_t form) { return form == CM2 || form == CM3 ? 6 : 5; }
INLINE int header_bytes(int64_t form) { return is_plain(form) ? PLAIN_HEADER_BYTES : token_bytes(form) + 16; }

/* Sets the form, shape and range from the `length` bytes at `head`, and returns the length of the header. */
INLINE int parse_matrix_header(const uint8_t *head, int64_t length, Matrix *matrix, int64_t *columns) {
    int form = FM;
    while (form <= DM && memcmp(head, TOKENS[form], min64(length, token_bytes(form)))) form++;
    if (form > DM || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) return UNKNOWN;
    if (length < header_bytes(form)) return CUT_OFF;
    const uint8_t *fields = head + token_bytes(form);
    int32_t shape[2];
    *matrix = (Matrix){.form = form};
    if (is_plain(form)) {
        if (fields[0] != 4 || fields[5] != 4) return UNKNOWN;
        memcpy(shape, fields + 1, 4), memcpy(shape + 1, fields + 6, 4);
    } else {
        memcpy(&matrix->least, fields, 4), memcpy(&matrix->span, fields + 4, 4), memcpy(shape, fields + 8, 8);
        if (!shape[1]) return UNKNOWN; /* Kaldi may have written four bytes too many. */
    }
    /* These are the limits of limits.py. */
    if (shape[0] < 0 || shape[1] < 0 || shape[1] > 1 << 20 || (int64_t)shape[0] * shape[1] > 1LL << 34) return UNKNOWN;
    matrix->rows = shape[1] ? shape[0] : 0, *columns = shape[1];
    return header_bytes(form);
}

INLINE void write_matrix_header(uint8_t *head, const Matrix *matrix, int64_t columns) {
    const int32_t shape[2] = {matrix->rows, matrix->rows ? columns : 0};
    uint8_t *fields = head + token_bytes(matrix->form);
    memcpy(head, TOKENS[matrix->form], token_bytes(matrix->form));
    if (is_plain(matrix->form)) {
        fields[0] = fields[5] = 4;
        memcpy(fields + 1, shape, 4), memcpy(fields + 6, shape + 1, 4);
    } else memcpy(fields, &matrix->least, 4), memcpy(fields + 4, &matrix->span, 4), memcpy(fields + 8, shape, 8);
}

/* The length of the key that starts at `text`, if it is legal and a space follows it. */
INLINE int parse_key(const uint8_t *text, int64_t length) {
    enum { MAX_KEY_BYTES = 4096 };
    int size = 0;
    while (size < length && size <= MAX_KEY_BYTES && text[size] > ' ' && text[size] != 0x7f) size++;
    if (size > MAX_KEY_BYTES) return UNKNOWN;
    return size == length ? CUT_OFF : text[size] == ' ' ? size : UNKNOWN;
}
