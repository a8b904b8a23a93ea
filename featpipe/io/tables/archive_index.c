/* Walks a binary archive from header to header. See archive_index.py. */
#include <unistd.h>

#include "../matrices/matrix_header.h"

enum { WINDOW_BYTES = 512 }; /* An entry whose key and header are longer than this is left to Python. */
enum { START, OFFSET, LENGTH, ROWS, COLUMNS, RATE, FIELDS };

static int64_t u16(const uint8_t *at) { return at[0] | at[1] << 8; }
static int64_t u32(const uint8_t *at) { return u16(at) | u16(at + 2) << 16; }

/* This and the next return the bytes of the whole value, or CUT_OFF or UNKNOWN. */
static int64_t measure_matrix(const uint8_t *head, int64_t length, int64_t *rows, int64_t *columns) {
    Matrix matrix;
    const int header = parse_matrix_header(head, length, &matrix, columns);
    if (header <= 0) return header;
    *rows = matrix.rows;
    return header + body_bytes(matrix.form, matrix.rows, *columns);
}

/* Takes only integer or float samples that end where the RIFF size says, so that the next entry's start is certain. */
static int64_t measure_wav(const uint8_t *head, int64_t length, int64_t *samples, int64_t *channels, int64_t *rate) {
    enum { FORMAT_END = 36, CHUNK_HEADER = 8, PLACEHOLDERS = 0x7FFF0000 };
    if (memcmp(head, "RIFF", min64(length, 4))) return UNKNOWN;
    if (length < FORMAT_END) return CUT_OFF;
    const int64_t total = CHUNK_HEADER + u32(head + 4), tag = u16(head + 20), block = u16(head + 32);
    *channels = u16(head + 22);
    if (memcmp(head + 8, "WAVEfmt ", 8) || u32(head + 16) < 16 || (tag != 1 && tag != 3)) return UNKNOWN;
    if (!block || 8 * block != *channels * u16(head + 34)) return UNKNOWN;
    if (tag == 1 && *channels == 1 && block == 2) *rate = u32(head + 24);
    for (int64_t at = 12, size; at + CHUNK_HEADER <= length; at += CHUNK_HEADER + size) {
        size = u32(head + at + 4);
        if (size % 2 || size >= PLACEHOLDERS || at + CHUNK_HEADER + size > total) return UNKNOWN;
        *samples = size / block;
        if (!memcmp(head + at, "data", 4)) return at + CHUNK_HEADER + size == total ? total : UNKNOWN;
    }
    return CUT_OFF;
}

/* Reads the `size` bytes of `block`, or of the file `fd` if there is no block. `table` has FIELDS rows of `room`
 * columns, and `keys` gets each key with a space. Returns the number of entries, and in `summary` the byte after the
 * last, the bytes that the next one needs if it is cut off, and the length of `keys`. */
KERNEL(index_archive, const void *block; int64_t fd; int64_t size; int64_t start; int64_t is_audio; int64_t room;
       int64_t *table; uint8_t *keys; int64_t *summary;) {
    int64_t count = 0, at = a->start, wanted = 0, key_bytes = 0;
    for (; count < a->room && at < a->size; count++) {
        uint8_t window[WINDOW_BYTES];
        const uint8_t *head = a->block ? (const uint8_t *)a->block + at : window;
        int64_t length = min64(WINDOW_BYTES, a->size - at), rows = 0, columns = 0, rate = 0;
        if (!a->block && (length = pread(a->fd, window, length, at)) <= 0) break;
        if (length >= 3 && !memcmp(head, "\xef\xbb\xbf", 3)) break; /* A byte order mark is no part of a key. */
        const int key = parse_key(head, length), label = key + 1;
        const int64_t value = key <= 0      ? key
                              : a->is_audio ? measure_wav(head + label, length - label, &rows, &columns, &rate)
                                            : measure_matrix(head + label, length - label, &rows, &columns);
        if (value == CUT_OFF && length < WINDOW_BYTES) wanted = length + 1;
        if (value > 0 && label + value > a->size - at) wanted = label + value;
        if (value <= 0 || wanted) break;
        const int64_t fields[FIELDS] = {at, at + label, value, rows, columns, rate};
        for (int field = 0; field < FIELDS; field++) a->table[field * a->room + count] = fields[field];
        memcpy(a->keys + key_bytes, head, label);
        key_bytes += label, at += label + value;
    }
    a->summary[0] = at, a->summary[1] = wanted, a->summary[2] = key_bytes;
    return count;
}
